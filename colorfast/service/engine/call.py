"""One admitted request as the engine knows it: who sent it, its deadline, and the memory that it holds."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable
from dataclasses import dataclass, field

from colorfast.reconstruction import Prepared
from colorfast.service.engine.errors import OverloadedError, UnavailableError

UNMEASURED_BODIES = 4
LATE = "the request's deadline passed before it could be answered; try again"


@dataclass
class Account:
    """What one caller's unanswered requests hold."""

    upload_limit: int
    uploaded: int = 0
    decoding: int = 0
    """Images of requests that are in the intake queue, with those already decoded."""
    operators: Counter[Prepared] = field(default_factory=Counter)
    """How many of the requests use each."""
    unmeasured: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(UNMEASURED_BODIES))
    """Held while a body is unpacked, or read whole: its size is known only afterwards."""
    preparing: asyncio.Lock = field(default_factory=asyncio.Lock)
    waiting_for_room: asyncio.Lock = field(default_factory=asyncio.Lock)

    def check_upload(self, total: int, body: int) -> None:
        """A `body` that is over the limit by itself is left to be refused as too large."""
        if total > self.upload_limit >= body:
            raise OverloadedError(
                f"your unanswered uploads would pass the limit of {self.upload_limit // 2**20} MiB; try again shortly"
            )


@dataclass(slots=True)
class Call:
    """Cancelling the task that awaits the engine drops whatever the call still has in the queues."""

    caller: str
    deadline: float
    account: Account
    held: int = 0

    async def in_time[Result](self, result: Awaitable[Result]) -> Result:
        try:
            async with asyncio.timeout(self.deadline - time.monotonic()):
                return await result
        except TimeoutError:
            raise UnavailableError(LATE) from None

    def hold(self, size: int) -> None:
        self.held += size
        self.account.uploaded += size
        self.account.check_upload(self.account.uploaded, self.held)

    def __enter__(self) -> Call:
        return self

    def __exit__(self, *_: object) -> None:
        self.account.uploaded -= self.held
