"""Files that name a model's outputs."""

import json
import re
from collections import Counter
from pathlib import Path

from colorfast.errors import BuildError
from colorfast.images.files import composed, read_text
from colorfast.images.tables import Row, column_named, plain_number, readings

WORDNET_ID = r"n\d{8}"

_NUMBERED = re.compile(r"(\d{1,9})(\s*[:=]\s*|[.)]?\s+)(\S.*)")
_NUMBER_COLUMNS = ("classid", "labelid", "classindex", "output", "id", "index", "idx", "number", "label", "class")
_NAME_COLUMNS = (
    "name",
    "classname",
    "labelname",
    "displayname",
    "label",
    "class",
    "category",
    "names",
    "labels",
    "classes",
)


def read_labels(path: Path, outputs: int) -> dict[int, str]:
    """Names by output: one a line in order, `NUMBER name` lines or a table for some or all, or JSON."""
    text = composed(read_text(path))
    if path.suffix.lower() == ".json" or text.lstrip().startswith(("[", "{")):
        labels = _from_json(path, text)
    else:
        text = re.sub(r"(?m)^# .*", "", text)
        tables = (_from_table(path, rows, outputs) for rows in readings(path, text))
        table = next(filter(None, tables), None)
        labels = table or _from_lines(path, text, outputs)
    if not labels or min(labels) < 0 or max(labels) >= outputs:
        span = f"outputs {min(labels)} to {max(labels)}" if labels else "no outputs"
        raise BuildError(f"{path} names {span}, and the model's are 0 to {outputs - 1}")
    return labels


def _from_json(path: Path, text: str) -> dict[int, str]:
    try:
        value = json.loads(text)
        if isinstance(value, list):
            value = {number: str(name) if isinstance(name, int) else name for number, name in enumerate(value)}
        value = value.get("id2label", value)
        if all(isinstance(number, int) for number in value.values()):
            return _by_number(path, [(number, name) for name, number in value.items()])
        return {int(key): " ".join(name) if isinstance(name, list) else name.strip() for key, name in value.items()}
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise BuildError(f"{path} is not a JSON list of names or a map between numbers and names: {error}") from error


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"-?\d{1,9}", plain_number(cell)))


def _from_table(path: Path, rows: list[Row], outputs: int) -> dict[int, str] | None:
    """None unless the rows have columns: one of output numbers, or one that the header calls the names."""
    while rows and len(rows[0].cells) < 2 and len(rows) != outputs:  # A title.
        rows = rows[1:]
    if not rows or len(rows[0].cells) < 2:
        return None
    first = rows[0].cells
    # pandas leaves the index's heading empty, and numbers the columns that have no name.
    header = first if first == ["", *map(str, range(len(first) - 1))] or not any(map(_is_number, first)) else []
    body = [row for row in rows if row.cells != header]
    if not body:
        return None
    columns = range(max(len(row.cells) for row in body))
    numeric = [column for column in columns if all(_is_number(row.cell(column)) for row in body)]
    texts = [column for column in columns if column not in numeric]
    number = _among(numeric, header, _NUMBER_COLUMNS, min(numeric, default=None))
    ending_in_name = [column for column in texts if column < len(header) and header[column].lower().endswith("name")]
    name = _among(texts, header, _NAME_COLUMNS, ending_in_name[0] if len(ending_in_name) == 1 else None)
    if number is None and (name is None or len(rows) == outputs):
        if (
            _is_number(first[0])
            and (odd := [row for row in body if not _is_number(row.cells[0])])
            and len(odd) * 2 < len(body)
        ):
            raise BuildError(f"{path}, line {odd[0].line}: this row does not start with a number, as the others do")
        return None
    if name is not None or len(texts) == 1:
        names = [row.cell(texts[0] if name is None else name) for row in body]
    else:
        names = _joined_names(path, body, texts or [column for column in columns if column != number], bool(header))
    if "" in names:
        raise BuildError(f"{path}, line {body[names.index('')].line}: the name is missing")
    if number is None:
        return _in_order(path, names, outputs)
    return _by_number(
        path, [(int(plain_number(row.cell(number))), name) for row, name in zip(body, names, strict=True)]
    )


def _among(columns: list[int], header: list[str], names: tuple[str, ...], default: int | None) -> int | None:
    found = column_named([cell if column in columns else "" for column, cell in enumerate(header)], names)
    return default if found is None else found


def _joined_names(path: Path, body: list[Row], columns: list[int], has_header: bool) -> list[str]:
    """Several columns are one name if they are a WordNet id and its names, or synonyms that were not quoted."""
    cells = [[row.cell(column) for column in columns if row.cell(column)] for row in body]
    if all(row and re.fullmatch(WORDNET_ID, row[0]) for row in cells):
        return [f"{row[0]} {', '.join(row[1:])}".strip() for row in cells]
    synonyms = not has_header and len(set(map(len, cells))) > 1 and not any(_is_number(c) for row in cells for c in row)
    if len(columns) > 1 and not synonyms:
        raise BuildError(
            f"{path}, line {body[0].line}: the name may be {body[0].cell(columns[0])!r} or "
            f"{body[0].cell(columns[1])!r}; add a header line that calls its column `name`, or quote the whole name"
        )
    return [", ".join(row) for row in cells]


def _from_lines(path: Path, text: str, outputs: int) -> dict[int, str]:
    lines = [name for line in text.splitlines() if (name := _unquoted(line.strip().rstrip(",;")))]
    if lines and _is_heading(lines[0]) and (len(lines) != outputs or all(map(_NUMBERED.fullmatch, lines[1:]))):
        lines = lines[1:]
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    numbered = [(int(match[1]), _unquoted(match[3])) for match in matches]
    if not lines or len(numbered) < len(lines):
        return _in_order(path, lines, outputs)
    # "20 km/h" and "7 fingers" are whole names: no such outputs exist, or most names would be alike without them.
    counts = Counter(name.removesuffix("s") for _, name in numbered)
    alike = not any(match[2].strip() for match in matches) and 2 * sum(n for n in counts.values() if n > 1) > len(lines)
    numbers = {number for number, _ in numbered}
    if len(lines) == outputs and (alike or max(numbers) > outputs or len(numbers) < outputs):
        return _in_order(path, lines, outputs)
    if alike:
        raise BuildError(
            f"in {path}, the number in {lines[0]!r} may be an output's or a part of the name; give a name for each of "
            f"the {outputs} outputs, or write each line as NUMBER,name"
        )
    return _by_number(path, numbered)


def _is_heading(line: str) -> bool:
    known = _NUMBER_COLUMNS + _NAME_COLUMNS
    return any(all(column_named([word], known) is not None for word in words) for words in ([line], line.split()))


def _unquoted(name: str) -> str:
    return name[1:-1].strip() if len(name) > 1 and name[0] == name[-1] and name[0] in "\"'" else name


def _in_order(path: Path, names: list[str], outputs: int) -> dict[int, str]:
    if len(names) != outputs:
        raise BuildError(
            f"{path} has {len(names)} names and the model has {outputs} outputs; "
            "give one name a line for each, or start every line with a different output number"
        )
    return dict(enumerate(names))


def _by_number(path: Path, numbered: list[tuple[int, str]]) -> dict[int, str]:
    labels = dict(numbered)
    for number, name in numbered:
        if labels[number] != name:
            raise BuildError(f"{path} names output {number} both {name!r} and {labels[number]!r}")
    return labels
