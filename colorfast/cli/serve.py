"""`colorfast serve`"""

import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from colorfast.cli.options import DeviceName, given
from colorfast.errors import InvalidInputError, explain


def serve(
    bundles: Annotated[
        list[str] | None, Argument(help="Bundle folders or built-in names. The first is the default.")
    ] = None,
    host: Annotated[str | None, Option(show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(show_default="8000")] = None,
    grpc_port: Annotated[int | None, Option(help="Also serve the Open Inference Protocol over gRPC there.")] = None,
    device: Annotated[DeviceName | None, Option(show_default="auto")] = None,
    redis: Annotated[str | None, Option(help="The URL of a Redis that replicas share.")] = None,
    only: Annotated[Literal["classify", "reconstruct"] | None, Option(help="Serve just these routes.")] = None,
    workers: Annotated[
        int | None, Option(help="Processes.", show_default="one a core for small images, else 1")
    ] = None,
    threads: Annotated[int | None, Option(help="Cores for each process.", show_default="its share")] = None,
    api_keys_file: Annotated[Path | None, Option(help="Lines of NAME:SECRET, read again when they change.")] = None,
    allow_anonymous: Annotated[bool | None, Option(help="Listen beyond loopback with no API key.")] = None,
    allow_undefended: Annotated[bool | None, Option(help="Answer defended=false.", show_default="allowed")] = None,
    withhold: Annotated[
        list[str] | None, Option(help="Give no label to suspicious, unfamiliar or uncertified images.")
    ] = None,
    web_page: Annotated[bool | None, Option(help="Serve the page at /.", show_default="on")] = None,
    require_bundles: Annotated[bool | None, Option(help="Refuse to fall back on the demo bundles.")] = None,
    require_audit: Annotated[bool | None, Option(help="Load only classifiers whose audit passed its gate.")] = None,
    require_flags: Annotated[bool | None, Option(help="Refuse flags=false.")] = None,
    queue_size: Annotated[int | None, Option(help="Waiting items for each API key.", show_default="1024")] = None,
    upload_mib: Annotated[int | None, Option(help="Bodies in memory for each API key.", show_default="256")] = None,
    cache_mib: Annotated[int | None, Option(help="Each model's cache of statistics.", show_default="64")] = None,
    timeout: Annotated[float | None, Option(help="A request's deadline in seconds.", show_default="30")] = None,
    log_level: Annotated[Literal["debug", "info", "warning", "error"] | None, Option(show_default="info")] = None,
) -> None:
    """Serve bundles over HTTP; with none, the built-in ones. Each option is also a COLORFAST_* variable."""
    options = given(locals())
    if withhold:
        options["withhold"] = ",".join(withhold)
    # NumPy reads this on import. Every core already has a batch, and its own threads would spin waiting for one.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from pydantic import ValidationError

    from colorfast.service import server
    from colorfast.service.settings import Settings

    try:
        settings = Settings(**options)
    except ValidationError as error:
        raise InvalidInputError(f"an option or COLORFAST_* variable is not valid: {explain(error)}") from None
    server.serve(settings)
