import statistics
import time
from collections.abc import Callable


def seconds(work: Callable[[], object], budget: float = 1.0) -> float:
    """The median time of `work`, after a warm-up, over at least five runs."""
    work()
    times, end = list[float](), time.perf_counter() + budget
    while len(times) < 5 or time.perf_counter() < end:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)
