"""Tables of image files and their labels, as pandas, Kaggle and Hugging Face write them."""

import json
import logging
from pathlib import Path
from typing import NamedTuple

from colorfast.errors import InvalidInputError
from colorfast.images.files import Finder, is_image, read_text, visible
from colorfast.images.splits import Split, parts_among, pick, split_of, split_word
from colorfast.images.tables import Row, column_named, plain_number, readings

log = logging.getLogger(__name__)

_PATH_COLUMNS = (
    *("path", "filepath", "file", "filename", "image", "imagepath", "paths", "filepaths", "files", "filenames"),
    *("images", "imagepaths", "imgpath", "fname", "imagename", "imagefile", "img", "imgname"),
    *("imageid", "imgid", "idcode", "id"),
)
_LABEL_COLUMNS = ("label", "class", "classname", "category", "target", "labels", "classes", "labelname", "classid")
_SPLIT_COLUMNS = ("split", "subset", "partition")
_POSSIBLE_SPLIT_COLUMNS = ("set", "dataset", "datasets", "usage", "phase")
"""These can also say where an image came from."""
_CAPTION_COLUMNS = ("text", "caption", "prompt", "description")
_TITLE_ROWS = 20
_SAMPLED_NAMES = 50


class _Entry(NamedTuple):
    line: int
    name: str
    label: str
    part: str | None = None
    """None if the table has no column for it."""


def read_listing(path: Path, split: Split, need_labels: bool) -> list[tuple[Path, str]]:
    """Each image of the part for `split`, with its label."""
    entries = _entries(path, need_labels)
    if not entries:
        raise InvalidInputError(f"{path} lists no images")
    part, entries = _part(path, entries, split)
    for entry in entries:
        if not entry.name or (need_labels and not entry.label):
            raise InvalidInputError(f"{path}, line {entry.line}: a row needs both a path and a label")
    finder, files = Finder(), []
    folder = _image_folder(path, [entry.name for entry in entries], part, finder)
    for entry in entries:
        matches = finder.matches(folder / entry.name) or [folder / entry.name]
        if len(matches) > 1:
            raise InvalidInputError(
                f"{path}, line {entry.line}: {entry.name!r} may be {matches[0].name} or {matches[1].name}; "
                "give the whole name"
            )
        files.append((matches[0], plain_number(entry.label)))
    return files


def _entries(path: Path, need_labels: bool) -> list[_Entry]:
    """The rows under the header, or every row of a bare table of files and labels."""
    text = read_text(path)
    tables = [_json_lines(path, text)] if path.suffix.lower() == ".jsonl" else list(readings(path, text))
    headings = [(rows, position) for rows in tables for position in range(min(len(rows), _TITLE_ROWS))]
    # A title can look like a header, and one cell like a row, so the surer signs are tried first.
    for label_column in (_named_label, _only_other_column):
        for rows, position in headings:
            header = rows[position].cells
            if (file := column_named(header, _PATH_COLUMNS)) is not None and (
                label := label_column(header)
            ) is not None:
                return _under_header(path, header, rows[position + 1 :], file, label)
    for rows in tables:
        if rows and all(len(row.cells) == 2 and is_image(Path(row.cells[0])) for row in rows):
            return _under_header(path, ["path", "label"], rows, 0, 1)
    if not need_labels:
        for rows, position in headings:
            if (file := column_named(rows[position].cells, _PATH_COLUMNS)) is not None:
                return _under_header(path, rows[position].cells, rows[position + 1 :], file, None)
        if all(is_image(Path(row.cells[0])) for row in tables[0]):
            return _under_header(path, ["path"], tables[0], 0, None)
    raise InvalidInputError(f"{path} is not a table of images and labels; start it with the header line: path,label")


def _json_lines(path: Path, text: str) -> list[Row]:
    try:
        records = {line: json.loads(record) for line, record in enumerate(text.split("\n"), 1) if record.strip()}
        header = list({name: None for record in records.values() for name, _ in record.items()})
    except (ValueError, AttributeError, RecursionError) as error:
        raise InvalidInputError(f"{path} must have one JSON object a line ({error})") from error
    return [Row(0, header)] + [
        Row(line, ["" if record.get(name) is None else str(record[name]).strip() for name in header])
        for line, record in records.items()
    ]


def _named_label(header: list[str]) -> int | None:
    return column_named(header, _LABEL_COLUMNS)


def _only_other_column(header: list[str]) -> int | None:
    """As `breed` is in `id,breed`."""
    known = (
        *_PATH_COLUMNS,
        *_SPLIT_COLUMNS,
        *_POSSIBLE_SPLIT_COLUMNS,
        "isvalid",
        "",
        "unnamed0",
        "index",
        *_CAPTION_COLUMNS,
    )
    others = [column for column, name in enumerate(header) if column_named([name], known) is None]
    return others[0] if len(others) == 1 and others[0] > 0 else None


def _under_header(path: Path, header: list[str], rows: list[Row], file: int, label: int | None) -> list[_Entry]:
    rows = [row for row in rows if row.cells != header]
    if long := next((row for row in rows if label == len(header) - 1 < len(row.cells) - 1), None):
        raise InvalidInputError(
            f"{path}, line {long.line}: the row has more cells than the header; quote a name that holds the delimiter"
        )
    parts: list[str | None] = [None] * len(rows)
    possible = column_named(header, _POSSIBLE_SPLIT_COLUMNS)
    if (column := column_named(header, _SPLIT_COLUMNS)) is not None:
        parts = [row.cell(column).lower() for row in rows]
    elif (column := column_named(header, ["isvalid"])) is not None:  # As fast.ai has it.
        names = {"true": "valid", "1": "valid", "false": "train", "0": "train"}
        parts = [names.get(row.cell(column).lower(), row.cell(column)) for row in rows]
    elif any(split_of(row.cell(possible)) for row in rows):
        parts = [row.cell(possible).lower() for row in rows]
    return [
        _Entry(row.line, row.cell(file).replace("\\", "/"), row.cell(label), part)
        for row, part in zip(rows, parts, strict=True)
    ]


def _part(path: Path, entries: list[_Entry], split: Split) -> tuple[str, list[_Entry]]:
    """The name and the rows of the part for `split`, by the split column, or else by the images' first folders."""
    if entries[0].part is None:
        entries = [entry._replace(part=entry.name.removeprefix("./").partition("/")[0]) for entry in entries]
        folders = sorted({str(entry.part) for entry in entries})
        if sorted(parts_among(folders)) != folders:
            return "", entries
    for entry in entries:
        if not split_of(str(entry.part)):
            raise InvalidInputError(
                f"{path}, line {entry.line}: the split is {entry.part!r}, which is not train, test or validation"
            )
    labelled = {str(entry.part) for entry in entries if entry.label}
    name = split_word(pick(labelled or {str(entry.part) for entry in entries}, split))
    chosen = [entry for entry in entries if split_word(str(entry.part)) == name]
    log.info("Using the %d rows of %s that are in %r", len(chosen), path.name, name)
    return name, chosen


def _image_folder(path: Path, names: list[str], part: str, finder: Finder) -> Path:
    """Where the names start from: the table's own folder, or else one beside the table."""
    sample = names[:: len(names) // _SAMPLED_NAMES + 1]

    def holds_them(folder: Path) -> bool:
        return any(finder.matches(folder / name) for name in sample)

    if holds_them(path.parent):
        return path.parent
    found = [folder for folder in visible(path.parent) if folder.is_dir() and holds_them(folder)]
    if not found:
        raise InvalidInputError(
            f"{path} names images such as {names[0]!r}, which are not in its folder or one beside it"
        )
    like_part = [folder for folder in found if part and split_word(folder.name) == part]
    like_table = [folder for folder in found if folder.name.lower() == path.stem.lower()] or [
        folder for folder in found if split_of(folder.name) and split_of(folder.name) == split_of(path.stem)
    ]
    match like_part or like_table or found:
        case [folder]:
            return folder
    raise InvalidInputError(
        f"the images that {path} names may be in {' or '.join(folder.name for folder in found[:5])}; "
        "start each path with its folder"
    )
