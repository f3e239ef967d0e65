"""Image files inside JSON."""

import binascii
from typing import Any

from colorfast.errors import InvalidInputError

EXAMPLE_IMAGE = (
    "iVBORw0KGgoAAAANSUhEUgAAABwAAAAcAQAAAABaduI5AAAAP0lEQVR42oXNoRGAMAAEwc0TgaQcJKWnlJSAjGAIAongxNrjvzKH"
    "UIULdmEIh3BCl5dCaCKwEJWYxErcxPb5PLlpChQ0kp/eAAAAAElFTkSuQmCC"
)

_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def base64_file(text: Any) -> bytes | Exception:
    """Standard or URL-safe, bare or in a data URI, with or without padding and line breaks. The error is returned."""
    if not isinstance(text, str):
        return InvalidInputError("an image in JSON must be a base64 string")
    data = text.lstrip().encode()
    data = data.partition(b",")[2] if data[:5].lower() == b"data:" else data
    data = data.translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
    try:
        return binascii.a2b_base64(data + b"=" * (-len(data) % 4), strict_mode=True)
    except binascii.Error as error:
        return InvalidInputError(f"the image is not valid base64: {error}")
