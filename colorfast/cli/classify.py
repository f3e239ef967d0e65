"""`colorfast classify`"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from colorfast.cli.options import DeviceOption
from colorfast.errors import ColorfastError


def classify(
    images: Annotated[list[Path], typer.Argument(help="Image files.")],
    model: Annotated[str, typer.Option(help="A bundle's folder, or a built-in one's name.")] = "mnist",
    defended: Annotated[bool, typer.Option("--defended/--undefended")] = True,
    epsilon: Annotated[float | None, typer.Option(help="The radius to certify.", show_default="the bundle's")] = None,
    device: DeviceOption = "cpu",
) -> None:
    """Classify images, and print a line of JSON for each. The exit status is 1 if any could not be read."""
    from colorfast.classifier import Classifier

    classifier = Classifier(model, device)
    failed = False
    for start in range(0, len(images), classifier.batch_size):
        lines: list[dict[str, Any]] = [{"file": str(path)} for path in images[start : start + classifier.batch_size]]
        pixels = []
        for line in lines:
            try:
                pixels.append(classifier.preprocess(line["file"]))
            except ColorfastError as error:
                line["error"], failed = str(error), True
        answers = iter(classifier.classify_many(pixels, defended=defended, epsilon=epsilon))
        for line in lines:
            typer.echo(json.dumps(line if "error" in line else line | next(answers).to_dict()))
    raise typer.Exit(failed)
