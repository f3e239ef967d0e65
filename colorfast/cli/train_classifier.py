"""`colorfast train classifier`"""

from pathlib import Path
from typing import Annotated

import typer

from colorfast.cli.options import DATA_HELP, DeviceOption


def classifier(
    images: Annotated[Path, typer.Option(help=DATA_HELP)],
    out: Annotated[Path, typer.Option(help="The ONNX file to write.")],
    width: Annotated[float, typer.Option(min=0.01, max=2, help="The share of VGG16's filters; 1 is all.")] = 0.25,
    epochs: Annotated[int, typer.Option(min=1)] = 8,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1)] = 0,
    device: DeviceOption = "auto",
) -> None:
    """Train an ordinary VGG16 at the size of the first image. Run it again to resume."""
    from colorfast.building.demo_model import train_to_file
    from colorfast.models.device import resolve_device

    accuracy = train_to_file(images, out, width, epochs, seed, resolve_device(device))
    typer.echo(f"Wrote {out}. It gets {100 * accuracy:.2f}% of the held-out images right.")
