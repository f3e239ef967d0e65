"""One request as the engine knows it: who sent it, its deadline, and the memory that it holds."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import TypeVar

from colorfast.service.engine.errors import OverloadedError, UnavailableError

Result = TypeVar("Result")

LATE = "the request's deadline passed before it could be answered; try again"


@dataclass
class UploadBudget:
    """The bytes that each caller's unanswered requests may hold."""

    limit: int
    held: Counter[str] = field(default_factory=Counter)


@dataclass(slots=True)
class Call:
    caller: str
    deadline: float
    budget: UploadBudget
    held: int = 0

    async def in_time(self, result: Awaitable[Result]) -> Result:
        try:
            async with asyncio.timeout(self.deadline - time.monotonic()):
                return await result
        except TimeoutError:
            raise UnavailableError(LATE) from None

    def hold(self, size: int) -> None:
        self.held += size
        self.budget.held[self.caller] += size
        if self.budget.held[self.caller] > self.budget.limit >= self.held:
            raise OverloadedError("too many bytes of your uploads are waiting; try again shortly")

    def release(self) -> None:
        self.budget.held[self.caller] -= self.held
