"""The web page at `/`."""

from fastapi import FastAPI


def add_page(app: FastAPI) -> None:
    """Adds `/`, its files under `/page/`, and the demo images under `/samples/`."""
