"""The `colorfast` command. Each command imports what it needs when it runs, so that the others start quickly."""

import logging
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from colorfast.cli import audit, build, classify, reconstruct, serve, train_classifier, train_generator
from colorfast.errors import ColorfastError

_TOOLS = "torch safetensors huggingface_hub transformers onnxscript scipy sklearn foolbox matplotlib jinja2"

app = typer.Typer(
    help="Serve an image classifier so that adversarial inputs cannot steer it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
train = typer.Typer(help="Train a demo classifier, or a generator.", no_args_is_help=True)

for command in (serve.serve, classify.classify, reconstruct.reconstruct, build.build, build.layers, audit.audit):
    app.command()(command)
app.add_typer(train, name="train")
train.command()(train_classifier.classifier)
train.command()(train_generator.generator)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"colorfast {version('colorfast')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("colorfast").setLevel(logging.INFO)
    try:
        app(prog_name="colorfast")
    except (ColorfastError, OSError) as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        if error.name not in _TOOLS.split():
            raise
        sys.exit(f"Error: this command needs {error.name}. In colorfast's source folder, run: pip install '.[tools]'")
