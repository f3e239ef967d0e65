"""`colorfast reconstruct`"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from colorfast.errors import ColorfastError, InvalidInputError


def reconstruct(
    measurements: Annotated[
        Path,
        typer.Argument(help="A .npy or JSON file of one vector or one vector a row, or a /reconstruct request body."),
    ],
    operator: Annotated[
        str | None, typer.Option(help="How they were taken: JSON, a file of that, or a .npy file of the matrix.")
    ] = None,
    noise: Annotated[float | None, typer.Option(help="The standard deviation of each measurement's error.")] = None,
    model: Annotated[str, typer.Option(help="A generator bundle's folder, or a built-in one's name.")] = "mnist",
    shape: Annotated[
        str | None,
        typer.Option(help="Channels, height and width, as 1,256,256, for a model of any size such as photo."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Writes a .png (numbered, if there are several) or one .npy of all the images.")
    ] = None,
) -> None:
    """Reconstruct images from compressed measurements, and print a line of JSON for each."""
    from colorfast.reconstruction import Reconstructor, from_bytes, parse_operator
    from colorfast.reconstruction.measurements import read_document
    from colorfast.reconstruction.saving import files_for, save_array, save_png

    if out and out.suffix.lower() not in (".png", ".npy"):
        raise InvalidInputError(f"--out must end in .png or .npy, and {out} does not")
    document = _read(measurements, read_document)
    body = document if isinstance(document, dict) else {"measurements": document}
    if unknown := sorted(body.keys() - {"measurements", "operator", "noise", "shape"}):
        raise InvalidInputError(
            f"{measurements} may hold measurements, operator, noise and shape, and holds {unknown[0]!r}"
        )
    inputs = [measurements]
    if operator is not None and operator.lstrip().startswith(("{", "[")):
        chosen = from_bytes(operator.encode(errors="replace"))
    elif operator is not None:
        chosen = _read(Path(operator), from_bytes)
        inputs.append(Path(operator))
    elif "operator" in body:
        chosen = parse_operator(body["operator"])
    else:
        raise InvalidInputError('say how the measurements were taken, such as --operator \'{"kind": "mask", ...}\'')

    reconstructor = Reconstructor(model)
    prepared = reconstructor.prepare(
        chosen, body.get("noise", 0.0) if noise is None else noise, shape or body.get("shape")
    )
    vectors = prepared.check(body.get("measurements", []))
    files = files_for(out, len(vectors), prepared.shape, inputs) if out else []
    answers = reconstructor.solve(prepared, vectors)
    lines: list[dict[str, Any]] = [answer.summary() for answer in answers]
    if out is None:
        lines = [line | {"pixels": answer.pixels.tolist()} for line, answer in zip(lines, answers, strict=True)]
    elif out.suffix.lower() == ".npy":
        save_array(answers, out)
    else:
        for line, answer, file in zip(lines, answers, files, strict=True):
            save_png(answer, file)
            line["file"] = str(file)
    for line in lines:
        typer.echo(json.dumps(line))


def _read(path: Path, parse: Callable[[bytes], Any]) -> Any:
    try:
        return parse(path.read_bytes())
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be read: {error.strerror}") from error
    except ColorfastError as error:
        raise type(error)(f"{path}: {error}") from error
