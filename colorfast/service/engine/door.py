"""The one place where a request is refused because its caller has too much waiting."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from colorfast.service.engine.batching import Batcher
from colorfast.service.engine.call import Account, Call
from colorfast.service.engine.errors import OverloadedError
from colorfast.service.settings import Settings

POLL_SECONDS = 0.01


class Door:
    def __init__(self, settings: Settings, intake: Batcher, models: Batcher) -> None:
        self._intake, self._models = intake, models
        self._queue_size, self._longest_wait = settings.queue_size, settings.timeout / 4
        self._accounts: dict[str, Account] = defaultdict(lambda: Account(settings.upload_mib * 2**20))

    def admit(self, caller: str, deadline: float, body_bytes: int = 0) -> Call:
        """Any room lets in a request of any size, so that a refusal can come before the body is read."""
        account = self._accounts[caller]
        if account.waiting_for_room.locked() or not self._has_room(caller):
            raise OverloadedError(f"your queue is at its limit of {self._queue_size:,} items; try again shortly")
        if self._intake.expected_wait(caller) + self._models.expected_wait(caller) > self._longest_wait:
            raise OverloadedError(f"your queue holds over {self._longest_wait:g} s of work; try again shortly")
        account.check_upload(account.uploaded + body_bytes, body_bytes)
        return Call(caller, deadline, account)

    async def wait_for_room(self, call: Call) -> None:
        """Requests that came in together may not all fit. The later ones wait here, undecoded, with the door shut."""

        async def in_turn() -> None:
            async with call.account.waiting_for_room:
                await until(lambda: self._has_room(call.caller))

        if call.account.waiting_for_room.locked() or not self._has_room(call.caller):
            await call.in_time(in_turn())

    def _has_room(self, caller: str) -> bool:
        arriving = max(self._accounts[caller].decoding, self._intake.waiting(caller))
        return arriving + self._models.waiting(caller) < self._queue_size


async def until(condition: Callable[[], bool]) -> None:
    """For use behind a lock, so that only one request of each caller polls."""
    while not condition():
        await asyncio.sleep(POLL_SECONDS)
