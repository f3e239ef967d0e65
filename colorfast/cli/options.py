"""What several commands share."""

from typing import Annotated, Any, Literal

import typer

DeviceName = Literal["auto", "cpu", "cuda"]
DeviceOption = Annotated[DeviceName, typer.Option(help="cuda is an error where there is none.")]

DATA_HELP = "A folder of class folders, a folder of IDX files, or a CSV of paths and labels."


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    """The options that were on the command line, so that the rest take their defaults from one place."""
    return {name: value for name, value in arguments.items() if value not in (None, [], ())}
