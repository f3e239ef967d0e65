"""Stopping the work for a client that has left."""

import asyncio
from typing import Self

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

WATCH_AFTER_SECONDS = 0.1
"""Most requests are answered sooner, and are spared the cost of a second task."""


class Departure:
    """Once the body has been read through `receive`, the client's leaving ends the block with `ClientDisconnect`."""

    def __init__(self, receive: Receive) -> None:
        self._receive, self._request, self._left = receive, asyncio.current_task(), False
        self._watch: asyncio.TimerHandle | asyncio.Task[None] | None = None

    async def receive(self) -> Message:
        message = await self._receive()
        if not message.get("more_body") and not self._watch:
            self._watch = asyncio.get_running_loop().call_later(WATCH_AFTER_SECONDS, self._start_watching)
        return message

    def _start_watching(self) -> None:
        self._watch = asyncio.create_task(self._cancel_once_left())

    async def _cancel_once_left(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._left = self._request is not None and self._request.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._watch:
            self._watch.cancel()
        if self._left and self._request and not self._request.uncancel():
            raise ClientDisconnect from None
