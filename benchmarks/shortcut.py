"""What `/classify` gains from its shortcut past FastAPI's dispatch: `python -m benchmarks.shortcut`. It needs wrk."""

import statistics
import sys
from unittest import mock

from benchmarks.load import cpu_seconds, load, running
from tests.support import DIGITS, SEVEN

SECONDS, ROUNDS = 3, 3


def rate(module: str) -> float:
    """Requests for each CPU second of the server."""
    with running([module, "serve", "mnist", "--only", "classify"], SEVEN.read_bytes(), "image/png") as (url, pid):
        before = cpu_seconds(pid)
        result = load(f"{url}/classify", sorted(DIGITS.glob("*/*.png")), "image/png", 64, SECONDS)
        return result.rate * SECONDS / (cpu_seconds(pid) - before)


if __name__ == "__main__" and "serve" in sys.argv:
    from colorfast.cli import main

    with mock.patch("colorfast.service.http.app.add_shortcut"):
        main()
elif __name__ == "__main__":
    rounds = [(rate("colorfast"), rate("benchmarks.shortcut")) for _ in range(ROUNDS)]
    print("\n".join(f"{short:.0f} requests a CPU second with it, {routed:.0f} without" for short, routed in rounds))
    print(f"median gain: {statistics.median(short / routed for short, routed in rounds) - 1:.0%}")
