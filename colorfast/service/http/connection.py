"""One HTTP connection, bounded in time and memory wherever uvicorn's own is not."""

import asyncio
import resource
from collections import OrderedDict
from http import HTTPStatus
from typing import Any, ClassVar, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from colorfast.errors import ColorfastError
from colorfast.service.http.responses import error_response

MAX_CONNECTIONS = 10_000
MAX_HEAD_BYTES = 2**16
MAX_HEADERS = 100
MAX_PIPELINED = 16
HEAD_SECONDS = 10
LAST_REQUEST_SECONDS = 1


class _HeadTooLargeError(ColorfastError):
    status = 431

    def __init__(self) -> None:
        super().__init__(f"the request's head passes the limit of {MAX_HEADERS} headers or {MAX_HEAD_BYTES >> 10} KiB")


def connection_limit() -> int:
    """A quarter of the process's files are left for reloading, Redis, the page and gRPC."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MAX_CONNECTIONS if files == resource.RLIM_INFINITY else min(MAX_CONNECTIONS, files * 3 // 4)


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
    _quiet: ClassVar[OrderedDict[BoundedProtocol, None]] = OrderedDict()
    """The connections that are not owed an answer. The first has been silent longest."""
    _head_bytes = _framing_bytes = 0
    """The latter are of the head, trailers or chunk header that is arriving, all of which the parser keeps."""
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
        self._quiet[self] = None
        if len(self.connections) > (limit := connection_limit()):
            if (quietest := self._quiet.popitem(last=False)[0]) is self:
                self._refuse(503, f"the server is at its limit of {limit:,} connections; try again shortly")
            else:
                quietest.transport.abort()

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(b"")  # Stops uvicorn's idle timer. The parsing is done below.
        if self in self._quiet:
            self._quiet.move_to_end(self)
        self._framing_bytes += len(data)
        try:
            self._parse(data)
        except (httptools.HttpParserError, ColorfastError) as error:
            cause = error.__context__ or error  # The parser wraps what its callbacks raise.
            if isinstance(cause, ColorfastError):
                return self._refuse(cause.status, str(cause))
            return self._refuse(400, "the request is not valid HTTP/1.1")
        if self._idle and not self._read_timer:
            # What came was part of a head, or the rest of a body that was refused.
            self._close_unless_asked_within(HEAD_SECONDS if self._in_head else self.timeout_keep_alive)

    def _parse(self, data: bytes | memoryview) -> None:
        """The parser skips the body of a request that offers an upgrade, such as h2c, so it is read again without."""
        while data and not self.transport.is_closing():
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as offer:
                method, version = self.parser.get_method(), self.parser.get_http_version().encode()
                headers = b"".join(b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
                data = b"%s %s HTTP/%s\r\n%s\r\n%s" % (method, self.url, version, headers, data[offer.args[0] :])
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn's own has it.
        if self._framing_bytes > MAX_HEAD_BYTES:
            raise _HeadTooLargeError

    def _refuse(self, status: int, message: str) -> None:
        """Says why, unless that would be taken for part of another answer."""
        if self.cycle and not (self._idle if self._in_head else not (self.pipeline or self.cycle.response_started)):
            return self.transport.abort()
        response = error_response(status, message)
        self.transport.write(f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nconnection: close\r\n".encode())
        self.transport.write(b"".join(b"%s: %s\r\n" % header for header in response.raw_headers))
        self.transport.write(b"\r\n%s" % response.body)
        self.transport.close()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes, self._in_head = 0, True
        if len(self.pipeline) >= MAX_PIPELINED:
            raise ColorfastError(f"the limit is {MAX_PIPELINED} pipelined requests")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_bytes += len(name) + len(value)
        if len(self.headers) >= MAX_HEADERS or len(self.url) + self._head_bytes > MAX_HEAD_BYTES:
            raise _HeadTooLargeError
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        if self.parser.get_method() == b"CONNECT":  # An upgrade that no header can be taken from.
            raise ColorfastError("this server is not a proxy")
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self._framing_bytes, self._in_head = 0, False
            self._close_unless_asked_within(None)
            if self._draining:
                self.cycle.keep_alive = False

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            if not self._idle:
                self._quiet.pop(self, None)

    def on_response_complete(self) -> None:
        if self in self.connections:
            self._quiet[self] = None
        super().on_response_complete()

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
        self._quiet.pop(self, None)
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
