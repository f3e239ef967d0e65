"""`colorfast build` and `colorfast layers`"""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from colorfast.cli.options import DATA_HELP, DeviceOption, given
from colorfast.errors import InvalidInputError

Model = Annotated[
    str, typer.Option(help="An ONNX file, VGG16 weights (.safetensors, .pt), or a Hugging Face name or folder.")
]


def _defense(text: str, *names: str, default: str | bool = False) -> Any:
    return typer.Option(*names, help=text, show_default=default, rich_help_panel="Defense")


def _pixels(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Preprocessing (by default the model's own configuration)")


Output = Annotated[
    str | None, typer.Option(help="The ONNX output that holds the class scores.", show_default="found by the build")
]
Size = Annotated[str | None, _pixels("The images' size, as 224 or HEIGHTxWIDTH.")]


def build(
    model: Model,
    images: Annotated[Path, typer.Option(help=DATA_HELP)],
    out: Annotated[Path, typer.Option(help="The bundle's folder, whose name becomes the model's.")],
    labels: Annotated[Path | None, typer.Option(help="The names of the model's outputs, one a line, or JSON.")] = None,
    output: Output = None,
    device: DeviceOption = "auto",
    layers: Annotated[
        list[str] | None,
        _defense("A layer's number, a tensor's name, or vector. Repeatable.", "--layer", default="the last"),
    ] = None,
    key: Annotated[
        str | None,
        _defense("guide, hardened, pixels, layer:J, or an encoder.", default="guide if small and grey, else hardened"),
    ] = None,
    backbone: Annotated[
        str | None, _defense("The Hugging Face model that a hardened guide starts from.", default="microsoft/resnet-18")
    ] = None,
    epsilon: Annotated[
        str | None, _defense("The radius to resist, such as 0.1 or 4/255. --key guide needs it.")
    ] = None,
    threat: Annotated[
        Literal["white-box", "transfer"] | None, _defense("The attacker to stop.", default="white-box")
    ] = None,
    max_accuracy_loss: Annotated[float | None, _defense("Points of clean accuracy.", default="10")] = None,
    min_accuracy: Annotated[float | None, _defense("The lowest plausible undefended accuracy, in percent.")] = None,
    references: Annotated[str | None, _defense("For each class, or all.", default="20 to 200, by the key")] = None,
    guide: Annotated[Path | None, _defense("A trained guide: the key.onnx of a bundle of the same images.")] = None,
    guide_setting: Annotated[list[str] | None, _defense("NAME=VALUE, such as epochs=100. Repeatable.")] = None,
    margin: Annotated[float | None, _defense("Of the guide's shortlist.", default="chosen on held-out images")] = None,
    key_mean: Annotated[str | None, _defense("An ONNX encoder's own mean.")] = None,
    key_std: Annotated[str | None, _defense("An ONNX encoder's own deviation.")] = None,
    int8: Annotated[bool | None, _defense("Add int8 graphs where they change next to no answer.", default="on")] = None,
    size: Size = None,
    fit: Annotated[Literal["stretch", "crop", "pad"] | None, _pixels("For other proportions.")] = None,
    crop_fraction: Annotated[str | None, _pixels("The central share kept, such as 224/256.")] = None,
    interpolation: Annotated[
        Literal["bilinear", "bicubic", "lanczos", "box", "nearest"] | None, _pixels("The resizing filter.")
    ] = None,
    background: Annotated[str | None, _pixels("Behind transparency and --fit pad, as R,G,B from 0 to 255.")] = None,
    invert: Annotated[bool | None, _pixels("The model wants the images' negatives.")] = None,
    padding: Annotated[int | None, _pixels("Zeros added on every side after resizing.")] = None,
    bgr: Annotated[bool | None, _pixels("The model wants blue first.")] = None,
    scale: Annotated[float | None, _pixels("255 if the model wants 0 to 255.")] = None,
    mean: Annotated[str | None, _pixels("Subtracted after scaling: one value, or one a channel.")] = None,
    std: Annotated[str | None, _pixels("Divided by last: one value, or one a channel.")] = None,
) -> None:
    """Build a bundle that defends a model. Run it again to resume."""
    options = given(locals())
    from colorfast.building import builder

    options["guide_settings"] = dict(map(_setting, options.pop("guide_setting", [])))
    bundle = builder.build(**options)
    typer.echo(f"Wrote {out} ({bundle.digest[:12]}). Next: colorfast audit {out} --images DATA; colorfast serve {out}")


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name.strip().replace("-", "_"), json.loads(value)
    except ValueError as error:
        raise InvalidInputError(f"--guide-setting {text} is not NAME=VALUE with a value in JSON") from error


def layers(model: Model, size: Size = None, output: Output = None) -> None:
    """List the places where a model can be cut."""
    from colorfast.building.options import parse_options
    from colorfast.building.sources import load_source, preprocessing_of
    from colorfast.models.onnx_import import standardise
    from colorfast.models.split import SplitModel

    options = parse_options({"size": size, "fit": "stretch"})  # No cut depends on the fit.
    source = load_source(model, options.size, output=output)
    preprocessing, normalisation = preprocessing_of(source, options)
    split = SplitModel(standardise(source.graph, preprocessing.shape, normalisation))
    (default,) = split.find_cuts([])
    typer.echo(f"{'Layer':<7}{'Shape':<18}{'After':<20}Tensor")
    for cut in split.cuts:
        number = "" if split.name_of(cut) == cut.tensor else split.name_of(cut)
        shape = f"{cut.shape.channels} x {cut.shape.height} x {cut.shape.width}"
        typer.echo(f"{number:<7}{shape:<18}{cut.operator:<20}{cut.tensor}{'  (default)' * (cut == default)}")
