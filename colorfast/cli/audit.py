"""`colorfast audit`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from colorfast.cli.options import DeviceOption

GATE_FAILED = 3


def _scaled(text: str, default: str) -> Any:
    return typer.Option(min=1, help=text, show_default=f"{default}, fewer for a costly model")


def _gate(what: str) -> Any:
    return typer.Option(
        min=0, max=100, help=f"Exit with {GATE_FAILED} if the lower bound of {what} is under this percentage."
    )


def audit(
    bundle: Annotated[str, typer.Argument(help="A bundle's folder, or a built-in classifier's name.")],
    images: Annotated[
        Path, typer.Option(help="Labelled images. Of a training and a test part, the test part is used.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(help="The JSON file, or its folder. The page goes beside it.", show_default="beside the bundle"),
    ] = None,
    min_worst_case: Annotated[float | None, _gate("worst-case accuracy")] = None,
    min_transferred: Annotated[float | None, _gate("accuracy under transferred attacks")] = None,
    epsilon: Annotated[
        str | None, typer.Option(help="The L∞ radius, such as 8/255.", show_default="the bundle's")
    ] = None,
    samples: Annotated[int | None, _scaled("Images to classify and certify.", "10,000")] = None,
    attacked: Annotated[int | None, _scaled("Of those, images to attack.", "1,000")] = None,
    through_model: Annotated[
        int | None, _scaled("Of those, images for the attacks that need the protected model's gradients.", "all")
    ] = None,
    steps: Annotated[int | None, _scaled("Of each run of an adaptive attack. The others scale with it.", "50")] = None,
    queries: Annotated[int | None, _scaled("Of Square.", "1,000")] = None,
    rivals: Annotated[int | None, _scaled("Classes that targeted attacks aim at.", "4")] = None,
    labels: Annotated[Path | None, typer.Option(help="The model's outputs as the images' classes name them.")] = None,
    foreign: Annotated[Path | None, typer.Option(help="Images of another kind, to test the unfamiliar flag.")] = None,
    features: Annotated[
        bool,
        typer.Option("--features", help="Add nearest neighbours, t-SNE and pictures, which can show training images."),
    ] = False,
    generator: Annotated[bool, typer.Option("--generator", help="BUNDLE names a built-in generator.")] = False,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    device: DeviceOption = "auto",
) -> None:
    """Attack a bundle as one who knows all of it, and write the figures as JSON and as a web page."""
    from colorfast.audit import run
    from colorfast.audit.report import destination, write_report
    from colorfast.bundle.storage import open_bundle

    opened = open_bundle(bundle, "generator" if generator else None)
    out = destination(opened, out)
    effort = {"samples": samples, "attacked": attacked, "steps": steps, "queries": queries, "rivals": rivals}
    result = run.audit(
        opened,
        images,
        **effort,
        through_model=through_model,
        epsilon=epsilon,
        min_worst_case=min_worst_case,
        min_transferred=min_transferred,
        labels=labels,
        foreign=foreign,
        features=features,
        seed=seed,
        device=device,
    )
    page = write_report(result, out)
    reasons = result["gate"]["failures"] if "gate" in result else []
    for reason in reasons:
        typer.echo(f"FAILED: {reason}", err=True)
    for name, value in result["summary"].items():
        shown = (
            (", ".join(value) or "none") if isinstance(value, list) else "not run" if value is None else f"{value:g}"
        )
        typer.echo(f"{name.replace('_', ' '):<28}{shown}")
    typer.echo(f"Wrote {out} and {page}")
    if reasons:
        raise typer.Exit(GATE_FAILED)
