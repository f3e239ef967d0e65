"""`colorfast train generator`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from colorfast.cli.options import DeviceOption


def generator(
    images: Annotated[
        Path, typer.Option(help="A folder of images, a folder of IDX files, or a CSV of paths. No labels are needed.")
    ],
    out: Annotated[Path, typer.Option(help="The bundle's folder, whose name becomes the model's.")],
    network: Annotated[
        Literal["grid", "wide", "dense", "convolutional"] | None,
        typer.Option(
            help="grid serves any size, and the others one. The last two are the DCSAT paper's.",
            show_default="grid from 72 pixels a side, else wide if grey, else convolutional",
        ),
    ] = None,
    size: Annotated[
        int | None,
        typer.Option(min=4, help="Serve one size alone: a square of this side.", show_default="the first image's size"),
    ] = None,
    hardening: Annotated[
        Literal["attack", "regularisers"],
        typer.Option(help="Train against a latent attack, or with the paper's regularisers."),
    ] = "attack",
    weights: Annotated[
        list[float] | None, typer.Option("--lambda", help="A weight of the fitting loss to try. Repeat it for more.")
    ] = None,
    sampling: Annotated[float, typer.Option(help="The share of pixels that the frozen sensing matrix keeps.")] = 1.0,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="Of the autoencoder's warm start.", show_default="8 for grid, else 40")
    ] = None,
    hardening_epochs: Annotated[
        int | None, typer.Option(min=1, help="Of the fine-tuning, for each lambda.", show_default="3 for grid, else 10")
    ] = None,
    refiner_steps: Annotated[
        int | None,
        typer.Option(min=1, help="Most of the time on a CPU goes here.", show_default="4800 for grid, else 1000"),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1)] = 0,
    device: DeviceOption = "auto",
) -> None:
    """Train a hardened generator, with all that reconstruction needs. Run it again to resume."""
    from colorfast.models.device import resolve_device
    from colorfast.reconstruction.training.recipe import GeneratorRecipe
    from colorfast.reconstruction.training.run import train_generator

    recipe = GeneratorRecipe(
        network, size, hardening, tuple(weights or ()), sampling, epochs, hardening_epochs, refiner_steps, seed
    )
    bundle = train_generator(images, out, recipe, resolve_device(device))
    figures = bundle.manifest.recipe["hardening"]
    typer.echo(f"Wrote {bundle.path}, with lambda {figures['lambda']:g}. On held-out images:")
    for name in ("plain", "hardened"):
        typer.echo(f"  {name}: fitting loss {figures[name]['fitting_loss']:.2f}, risk {figures[name]['risk_pgd']:.2f}")
    for family, psnr in bundle.manifest.recipe["held_out_psnr"].items():
        typer.echo(f"  {family}: {psnr['served']:.1f} dB, and least squares {psnr['least_squares']:.1f}")
