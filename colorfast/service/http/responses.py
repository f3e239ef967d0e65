"""JSON answers and errors."""

from typing import Any

import orjson
from starlette.responses import Response

RETRY_AFTER_SECONDS = 1

_ERROR_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    408: {"connection": "close"},
    429: {"retry-after": str(RETRY_AFTER_SECONDS)},
    503: {"retry-after": str(RETRY_AFTER_SECONDS)},
}


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


def error_response(status: int, message: str, headers: Any = None) -> Response:
    return Json({"error": message}, status, headers or _ERROR_HEADERS.get(status))
