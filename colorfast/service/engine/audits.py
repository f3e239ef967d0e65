"""What the audit beside a bundle says of it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from colorfast.bundle.storage import Bundle


class Audit:
    """Read anew each time. For a bundle that is served through a link, it may also lie beside the link's target."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._paths = dict.fromkeys([bundle.audit_path, replace(bundle, path=bundle.path.resolve()).audit_path])

    def summaries(self) -> Iterator[dict[str, Any]]:
        """Those of this very bundle."""
        for path in self._paths:
            with suppress(OSError, ValueError, KeyError, TypeError):
                if (report := json.loads(path.read_bytes()))["bundle"] == self._bundle.digest:
                    yield dict(report["summary"])

    def objection(self) -> str | None:
        """Why the bundle must not be served."""
        if any(summary.get("broken_certificates") for summary in self.summaries()):
            return f"the audit of {self._bundle.name} records a broken certificate, so it is not served; build it again"
        return None
