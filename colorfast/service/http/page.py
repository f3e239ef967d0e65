"""The web page at `/`."""

from pathlib import Path

from fastapi import APIRouter, FastAPI
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles

from colorfast.bundle.storage import BUILT_IN

STATIC = Path(__file__).with_name("static")
SAMPLES = BUILT_IN / "samples"

_POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

router = APIRouter(include_in_schema=False)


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


def add_page(app: FastAPI) -> None:
    """Adds `/`, its files under `/page/`, and the demo images under `/samples/`."""
    app.include_router(router)
    app.mount("/page", StaticFiles(directory=STATIC))
    app.mount("/samples", StaticFiles(directory=SAMPLES))
