"""Named API keys."""

import hashlib
import re

from colorfast.errors import InvalidInputError
from colorfast.images.files import read_text
from colorfast.service.engine.errors import UnauthorisedError
from colorfast.service.settings import Settings

ANONYMOUS = "anonymous"


class ApiKeys:
    """`NAME:SECRET` entries, between commas or on lines. A name may have several secrets, which is how one rotates."""

    def __init__(self, settings: Settings) -> None:
        self._required = settings.has_api_keys
        self._names: dict[bytes, str] = {}
        if settings.api_keys:
            self._add(settings.api_keys.get_secret_value(), "COLORFAST_API_KEYS")
        if settings.api_keys_file:
            self._add(read_text(settings.api_keys_file), str(settings.api_keys_file))

    def _add(self, text: str, source: str) -> None:
        lines = (line for line in text.splitlines() if not line.lstrip().startswith("#"))
        entries = [entry.strip() for line in lines for entry in line.split(",") if entry.strip()]
        if not entries:
            raise InvalidInputError(f"{source} holds no API key")
        for number, entry in enumerate(entries, 1):
            if not (match := re.fullmatch(r"([\w.@-]{1,64})\s*:\s*([!-~]+)", entry)):
                raise InvalidInputError(f"entry {number} of {source} is not NAME:SECRET with a secret of plain ASCII")
            if self._names.setdefault(_hashed(match[2].encode()), match[1]) != match[1]:
                raise InvalidInputError(f"entry {number} of {source} repeats another name's secret")

    def caller(self, secret: bytes) -> str:
        """The name of the API key with that secret."""
        if not self._required:
            return ANONYMOUS
        if (name := self._names.get(_hashed(secret))) is None:
            problem = "the API key is not valid" if secret else "an API key is needed"
            raise UnauthorisedError(f"{problem}; send one as `Authorization: Bearer SECRET` or `X-API-Key: SECRET`")
        return name


def _hashed(secret: bytes) -> bytes:
    """Looking up the hash takes a time that says nothing about the secret."""
    return hashlib.sha256(secret).digest()
