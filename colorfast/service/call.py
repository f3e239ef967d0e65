"""One request: who sent it, its deadline, and its body, read within bounds."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive

from colorfast.errors import TooLargeError, UnsupportedMediaError
from colorfast.service import metrics
from colorfast.service.errors import OverloadedError, SlowUploadError

MAX_BODY_BYTES = 64 * 2**20

_UPLOAD_SECONDS = metrics.STAGE_SECONDS.labels("upload")


@dataclass
class UploadBudget:
    """The bytes that each caller's unanswered requests may hold."""

    limit: int
    held: Counter[str] = field(default_factory=Counter)


@dataclass(slots=True)
class Call:
    id: str
    headers: dict[bytes, bytes]
    query: bytes
    receive: Receive
    budget: UploadBudget
    deadline: float
    caller: str = ""
    _held: int = 0

    @staticmethod
    def of(request: Request) -> "Call":
        call: Call = request.scope["colorfast.call"]
        return call

    @property
    def media_type(self) -> bytes:
        return self.headers.get(b"content-type", b"").partition(b";")[0].strip().lower()

    async def body(self, limit: int = MAX_BODY_BYTES) -> bytes:
        """Refuses an oversized body on its declared length, or else as soon as it passes `limit`."""
        if self.headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise UnsupportedMediaError("compressed request bodies are not accepted; send it without Content-Encoding")
        limit = min(limit, self.budget.limit)
        started, chunks, more = time.monotonic(), [], True
        declared = int(self.headers.get(b"content-length", 0))
        try:
            async with asyncio.timeout(self.deadline - started):
                while more and max(declared, self._held) <= limit:
                    message = await self.receive()
                    if message["type"] == "http.disconnect":
                        raise ClientDisconnect
                    chunks.append(chunk := message.get("body", b""))
                    more = message.get("more_body", False)
                    self._hold(len(chunk))
        except TimeoutError:
            raise SlowUploadError("the request's body did not arrive before its deadline") from None
        if max(declared, self._held) > limit:
            raise TooLargeError(f"the request's body is larger than the limit of {limit // 2**20} MiB")
        _UPLOAD_SECONDS.observe(time.monotonic() - started)
        return b"".join(chunks)

    def _hold(self, size: int) -> None:
        self._held += size
        self.budget.held[self.caller] += size
        if self.budget.held[self.caller] > self.budget.limit >= self._held:
            raise OverloadedError("too many bytes of your uploads are waiting; try again shortly")

    def release(self) -> None:
        self.budget.held[self.caller] -= self._held
