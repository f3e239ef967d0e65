"""`colorfast classify`"""

import csv
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from tqdm import tqdm

from colorfast.cli.options import DeviceOption
from colorfast.errors import ColorfastError, InvalidInputError

_COLUMNS = "file label class_id defended certified_epsilon suspicious unfamiliar outside_references"
_EXPLAINED = "suspicious unfamiliar outside_references faint"


def classify(
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders to search at any depth.")],
    model: Annotated[str, typer.Option(help="A bundle's folder, or a built-in one's name.")] = "mnist",
    defended: Annotated[bool, typer.Option("--defended/--undefended")] = True,
    epsilon: Annotated[
        str | None, typer.Option(help="The radius to certify, such as 8/255, or max.", show_default="the bundle's")
    ] = None,
    top: Annotated[int | None, typer.Option(help="Add this many classes with their scores.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add the model's label and the flags' scores.")] = False,
    flags: Annotated[bool, typer.Option(help="Without them, most images need not pass the model.")] = True,
    output_format: Annotated[Literal["jsonl", "csv"], typer.Option("--format")] = "jsonl",
    device: DeviceOption = "cpu",
) -> None:
    """Classify images, and print a line for each. The exit status is 1 if any could not be read."""
    from colorfast.classifier import Classifier

    files, classifier = list(_files(images)), Classifier(model, device)
    options = {"defended": defended, "epsilon": epsilon, "top": top, "explain": explain, "flags": flags}
    table, failed = None, False
    with tqdm(total=len(files), unit="image", delay=1, disable=None) as bar:
        for start in range(0, len(files), classifier.batch_size):
            lines: list[dict[str, Any]] = [{"file": str(path)} for path in files[start : start + classifier.batch_size]]
            pixels = []
            for line in lines:
                try:
                    pixels.append(classifier.preprocess(line["file"]))
                except ColorfastError as error:
                    line["error"], failed = str(error), True
            answers = iter(classifier.classify_many(pixels, **options))
            lines = [line if "error" in line else line | next(answers).to_dict() for line in lines]
            if output_format == "csv" and not table:
                table = _table(min(top or 0, len(classifier.spec.classes if defended else classifier.labels)), explain)
            with bar.external_write_mode():
                if table:
                    table.writerows(map(_cells, lines))
                else:
                    typer.echo("\n".join(map(json.dumps, lines)))
            bar.update(len(lines))
    raise typer.Exit(failed)


def _files(paths: list[Path]) -> Iterator[Path]:
    from colorfast.images.files import image_files

    for path in paths:
        if not (found := list(image_files(path)) if path.is_dir() else [path]):
            raise InvalidInputError(f"{path} holds no image files")
        yield from found


def _table(ranks: int, explained: bool) -> csv.DictWriter[str]:
    columns = [*_COLUMNS.split(), *(f"{field}_{rank + 1}" for rank in range(ranks) for field in ("label", "score"))]
    if explained:
        columns += ["model_label", "shortlist"]
        columns += [f"{flag}_{field}" for flag in _EXPLAINED.split() for field in ("score", "threshold")]
    table = csv.DictWriter(sys.stdout, [*columns, "model", "bundle", "error"], extrasaction="ignore")
    table.writeheader()
    return table


def _cells(line: dict[str, Any]) -> dict[str, Any]:
    cells = dict(line)
    for rank, entry in enumerate(line.get("top", ()), 1):
        cells |= {f"label_{rank}": entry["label"], f"score_{rank}": entry["score"]}
    if explanation := line.get("explanation"):
        cells |= {"model_label": explanation["model_label"], "shortlist": "; ".join(explanation["shortlist"])}
        cells |= {f"{flag}_{field}": value for flag in _EXPLAINED.split() for field, value in explanation[flag].items()}
    # A spreadsheet takes a relative name for a formula, a number or a date as it sees fit. With a folder it cannot.
    if not Path(line["file"]).is_absolute():
        cells["file"] = f"./{line['file']}"
    return {name: _as_text(value) if isinstance(value, str) else value for name, value in cells.items()}


def _as_text(cell: str) -> str:
    cell = cell.encode(errors="backslashreplace").decode()  # A file's name need not be valid text.
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
