"""Keeping web pages away from a server whose only protection is that it listens on loopback."""

import re
from functools import lru_cache

from colorfast.service.engine.errors import ForbiddenError
from colorfast.service.settings import is_loopback

_AUTHORITY = re.compile(rb"(?:https?://)?(?:\[([\da-f:.]{1,45})\]|([\w.-]{1,253}))(?::\d{0,5})?")


def check_local(headers: dict[bytes, bytes]) -> None:
    """A browser names the page that posts in Origin, and a name that was rebound to this machine in Host."""
    for name in (b"host", b"origin"):
        if name in headers and not _is_local(headers[name][:300]):
            raise ForbiddenError(
                f"the {name.decode().title()} header names another site, and a server with no API keys answers only "
                "localhost; behind a proxy, set COLORFAST_API_KEYS or say --allow-anonymous"
            )


@lru_cache(64)
def _is_local(value: bytes) -> bool:
    match = _AUTHORITY.fullmatch(value.lower())
    return match is not None and is_loopback((match[1] or match[2]).decode())
