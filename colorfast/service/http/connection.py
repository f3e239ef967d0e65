"""One HTTP connection, bounded in time and memory wherever uvicorn's own is not."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_FRAMING_BYTES = 2**16
MAX_PIPELINED = 256
HEAD_SECONDS = 10
LAST_REQUEST_SECONDS = 1


class _JoinedWrites:
    """A transport that sends together what is written in one turn of the loop, such as an answer's head and body."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._pending = transport, list[bytes]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._pending:
            asyncio.get_running_loop().call_soon(self._flush)
        self._pending.append(data)

    def _flush(self) -> None:
        pending, self._pending = self._pending, []
        if not self._transport.is_closing():
            self._transport.writelines(pending)

    def close(self) -> None:
        self._flush()
        self._transport.close()


class BoundedProtocol(HttpToolsProtocol):
    _framing_bytes = 0
    """Of the head, the trailers or the chunk header that is arriving. The parser keeps all of those."""
    _in_head = _draining = False
    _read_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None

    @property
    def _idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _close_unless_asked_within(self, seconds: float | None) -> None:
        if self._read_timer:
            self._read_timer.cancel()
        self._read_timer = None if seconds is None else self.loop.call_later(seconds, self.transport.close)

    def connection_made(self, transport: Any) -> None:
        super().connection_made(cast(asyncio.Transport, _JoinedWrites(transport)))
        self._close_unless_asked_within(HEAD_SECONDS)

    def data_received(self, data: bytes | memoryview) -> None:
        self._framing_bytes += len(data)
        super().data_received(data)
        if self._framing_bytes > MAX_FRAMING_BYTES or len(self.pipeline) > MAX_PIPELINED:
            self.transport.abort()
        elif self._idle and not self._read_timer:
            # Any byte stops uvicorn's idle timer: part of a head, or the rest of a body that was refused.
            self._close_unless_asked_within(HEAD_SECONDS if self._in_head else self.timeout_keep_alive)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._in_head = True

    def on_headers_complete(self) -> None:
        self._framing_bytes, self._in_head = 0, False
        self._close_unless_asked_within(None)
        super().on_headers_complete()
        if self._draining:
            self.cycle.keep_alive = False

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        super().on_body(body)

    def pause_writing(self) -> None:
        """A client that does not read its answer would otherwise keep it in memory for good."""
        super().pause_writing()
        self._write_timer = self.loop.call_later(self.config.timeout_graceful_shutdown or 0, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in (self._read_timer, self._write_timer):
            if timer:
                timer.cancel()

    def shutdown(self) -> None:
        """uvicorn closes an idle connection at once, which loses the request that is on its way."""
        self._draining = True
        if self._idle:
            self._close_unless_asked_within(LAST_REQUEST_SECONDS)
        else:
            super().shutdown()
