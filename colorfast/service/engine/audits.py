"""What the audit beside a bundle says of it."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from colorfast.bundle.storage import Bundle

Fields = dict[str, Any]


class Audit:
    """Read anew each time. For a bundle that is served through a link, it may also lie beside the link's target."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._paths = dict.fromkeys([bundle.audit_path, replace(bundle, path=bundle.path.resolve()).audit_path])

    def _read(self, take: Callable[[Any], Fields]) -> Iterator[Fields]:
        """What `take` finds in each report of this very bundle."""
        for path in self._paths:
            with suppress(OSError, ValueError, KeyError, TypeError):
                if (report := json.loads(path.read_bytes()))["bundle"] == self._bundle.digest:
                    yield take(report)

    def _parts(self, name: str) -> Iterator[Fields]:
        return self._read(lambda report: dict(report[name]))

    def figures(self) -> Fields | None:
        return next(self._read(_figures), None)

    def objection(self, must_have_passed: bool = False) -> str | None:
        """Why the bundle must not be served."""
        name = self._bundle.name
        if any(summary.get("broken_certificates") for summary in self._parts("summary")):
            return f"the audit of {name} records a broken certificate, so it is not served; build it again"
        if must_have_passed and not (gates := list(self._parts("gate"))):
            return f"--require-audit is set, and this build of {name} has no verdict beside it; run colorfast audit"
        if must_have_passed and not all(gate.get("passed") is True for gate in gates):
            return f"--require-audit is set, and the audit of {name} failed its gate; see {self._bundle.audit_path}"
        return None


def _figures(report: Fields) -> Fields:
    """The summary, with its origin and the one comparison in which both sides meet the same attacked images."""
    figures = dict(report["summary"]) | {"date": report.get("date"), "data": report.get("images")}
    if "gate" in report:
        figures["passed"] = report["gate"]["passed"]
    if (transfer := report.get("transfer")) and (rows := [row for row in transfer["attacks"] if row["bounded"]]):
        figures["transferred_undefended"] = min(row["undefended"] for row in rows)
        figures |= {"transferred": transfer["worst_case"], "transferred_images": transfer["images"]}
    return figures
