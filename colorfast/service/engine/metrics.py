"""Prometheus metrics. Every label's values come from the code or from the operator's bundles, never from a request."""

import os
from contextlib import suppress
from pathlib import Path

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from colorfast.service.scratch import METRICS_VARIABLE

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

REQUESTS = Counter("colorfast_requests", "Requests answered.", ["route", "status"])
REQUEST_SECONDS = Histogram("colorfast_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS)
STAGE_SECONDS = Histogram(
    "colorfast_stage_seconds",
    "Time in a stage: upload, decode and prepare for a request, classify and reconstruct for a batch.",
    ["stage"],
    buckets=_SECONDS,
)
QUEUE_DEPTH = Gauge("colorfast_queue_depth", "Items waiting.", ["queue"], multiprocess_mode="livesum")
QUEUE_WAIT = Histogram(
    "colorfast_queue_wait_seconds", "How long a batch's oldest item waited.", ["queue"], buckets=_SECONDS
)
BATCH_SIZE = Histogram("colorfast_batch_size", "Items in a batch.", ["queue"], buckets=[2**n for n in range(11)])
CACHE_HITS = Counter("colorfast_cache_hits", "Reference statistics found, by memory, redis or file.", ["tier"])
REDIS_UP = Gauge(
    "colorfast_redis_up", "1 while Redis answers. Absent without it.", ["cache"], multiprocess_mode="livemin"
)
ANSWERS = Counter("colorfast_answers", "Images classified.", ["model", "defended"])
CHECKED = Counter("colorfast_answers_with_flags", "Defended answers whose flags were computed.", ["model"])
FLAGS = Counter(
    "colorfast_answer_flags",
    "Defended answers that were certified, suspicious, unfamiliar, outside_references or withheld.",
    ["model", "flag"],
)
RESIDUAL = Histogram(
    "colorfast_reconstruction_residual",
    "Distance between the measurements and those of the reconstruction.",
    ["model"],
    buckets=(1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100),
)
RELOADS = Counter("colorfast_reloads", "Reloads of a bundle or of the API keys, by ok or failed.", ["result"])
RELOADS.labels("failed")  # Prometheus sees no increase in a counter that first appears at 1.


def exposition() -> bytes:
    """Of all workers, whichever one is asked."""
    if METRICS_VARIABLE not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)


def forget_dead_workers() -> None:
    """A killed worker cannot take its gauges away, so the next one to start does."""
    if METRICS_VARIABLE in os.environ:
        for file in Path(os.environ[METRICS_VARIABLE]).glob("gauge_live*.db"):
            pid = int(file.stem.rpartition("_")[2])
            try:
                os.kill(pid, 0)
            except ProcessLookupError:
                with suppress(FileNotFoundError):
                    multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]
