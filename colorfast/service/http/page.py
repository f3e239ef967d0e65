"""The web page at `/`."""

from io import BytesIO
from pathlib import Path

from fastapi import APIRouter, FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles

from colorfast.arrays import Pixels, to_picture
from colorfast.bundle.storage import BUILT_IN
from colorfast.images.decode import MAX_BYTES
from colorfast.service.engine.batching import raised
from colorfast.service.http.incoming import receive
from colorfast.service.http.parsing import read_options

STATIC = Path(__file__).with_name("static")
SAMPLES = BUILT_IN / "samples"

_POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

router = APIRouter(include_in_schema=False)
previews = APIRouter(include_in_schema=False)


class _PreviewOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    model: str | None = None


@router.get("/")
async def page() -> FileResponse:
    return FileResponse(STATIC / "index.html", headers={"content-security-policy": _POLICY})


@router.get("/samples/")
def samples() -> dict[str, list[str]]:
    """The classes of each set. Their pictures are at `/samples/SET/CLASS/0.png`."""
    return {
        folder.name: sorted(file.parent.name for file in folder.glob("*/0.png"))
        for folder in sorted(SAMPLES.iterdir())
        if folder.is_dir()
    }


@previews.post("/preview")
async def preview(request: Request) -> Response:
    """The image in the body as the classifier gets it, decoded and resized."""
    options = read_options(_PreviewOptions, request.scope["query_string"])
    engine, call, body = await receive(request, MAX_BYTES)
    pixels = raised((await engine.decode(call, engine.catalog.classifier(options.model), [body]))[0])
    return Response(await engine.offload(call, lambda: _png(pixels), pixels.nbytes), media_type="image/png")


def _png(pixels: Pixels) -> bytes:
    to_picture(pixels).save(file := BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def add_page(app: FastAPI) -> None:
    """Adds `/`, its files under `/page/`, and the demo images under `/samples/`."""
    app.include_router(router)
    app.mount("/page", StaticFiles(directory=STATIC))
    app.mount("/samples", StaticFiles(directory=SAMPLES))
