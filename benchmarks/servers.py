"""colorfast, defended, against LitServe and mosec, undefended: `make bench`.

Each peer runs in several configurations, and its best counts. It needs wrk and an idle machine.
"""

import argparse
import base64
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import wct, workloads
from benchmarks.load import Result, load, memory_mb, running
from benchmarks.timing import seconds
from benchmarks.workloads import Workload
from colorfast import Classifier
from colorfast.answers import Question
from colorfast.bundle.classifier_spec import FRONT_INT8
from colorfast.models.runtime import OnnxRuntime, usable_cores
from colorfast.service.settings import Settings
from colorfast.service.sizing import with_workers

CONNECTIONS = 64
QUESTIONS = {"undefended": Question(defended=False), "with flags": Question(), "flags=false": Question(flags=False)}


@dataclass(frozen=True)
class Row:
    server: str
    precision: str
    lone: Result
    busy: Result


def peer_settings(name: str, batch: int) -> Iterator[dict[str, Any]]:
    """All cores on one request, for latency; then a worker a core, with and without batching."""
    cores, common = usable_cores(), {"name": name, "wait_ms": 1, "zmq": False}
    yield common | {"workers": 1, "threads": cores, "batch": 1, "spin": 1}
    yield common | {"workers": cores, "threads": 1, "batch": 1, "spin": 0}
    yield common | {"workers": cores, "threads": 1, "batch": batch, "spin": 0}


def as_json(files: list[Path]) -> list[Path]:
    """LitServe takes JSON or forms, and JSON is its faster."""
    (folder := workloads.CACHE / "json").mkdir(exist_ok=True)
    bodies = [folder / f"{number}.json" for number in range(len(files))]
    for body, file in zip(bodies, files, strict=True):
        body.write_text(json.dumps({"image": base64.b64encode(file.read_bytes()).decode()}))
    return bodies


def measure(
    titles: dict[str, str], arguments: list[str], bodies: list[Path], duration: int, **variables: str
) -> Iterator[tuple[Result, Result]]:
    """One server, alone and under load, with each query string of `titles` in turn."""
    media_type = "application/json" if bodies[0].suffix == ".json" else "application/octet-stream"
    with running(arguments, bodies[0].read_bytes(), media_type, **variables) as (url, pid):
        for query, title in titles.items():
            load(route := f"{url}/classify{query}", bodies, media_type, 4, 1)
            lone = load(route, bodies, media_type, 1, max(duration // 3, 1))
            busy = load(route, bodies, media_type, CONNECTIONS, duration)
            columns = (f"{one.rate:8.1f} {one.median_ms:8.2f} {one.p99_ms:8.2f}" for one in (lone, busy))
            print(f"{title:<52}{'   '.join(columns)} {memory_mb(pid):7.0f} {lone.errors + busy.errors:7}", flush=True)
            yield lone, busy


def engine_rates(workload: Workload) -> None:
    """The ceiling: no HTTP and no decoding, with a thread on each core."""
    classifier, cores = Classifier(workload.bundle, OnnxRuntime(1)), usable_cores()
    batch = np.stack([classifier.preprocess(file) for file in workload.files[: classifier.batch_size]])
    with ThreadPoolExecutor(cores) as pool:
        for title, question in QUESTIONS.items():
            each = seconds(lambda asked=question: list(pool.map(classifier.answer, [batch] * cores, [asked] * cores)))
            print(f"{f'engine alone, {title}':<81}{cores * len(batch) / each:8.1f}")


def compare(workload: Workload, peers: list[str], precisions: list[str], duration: int) -> None:
    print(f"\n{workload.title:<52}{'1 connection':>26}   {f'{CONNECTIONS} connections':>26}")
    print(f"{'':<52}{'   '.join(['   req/s   median   p99 ms'] * 2)}      MB  errors")
    serve = ["colorfast", "serve", str(workload.bundle.path), "--device", "cpu"]
    titles = {"": "colorfast, with flags", "?flags=false": "colorfast, flags=false"}
    ours = dict(zip(titles.values(), measure(titles, serve, workload.files, duration), strict=True))
    chosen = with_workers(Settings(bundles=[str(workload.bundle.path)], device="cpu")).workers
    other = ["--workers", str(usable_cores() if chosen == 1 else 1)]
    titles = {query: f"{title}, {' '.join(other)}" for query, title in titles.items()}
    list(measure(titles, [*serve, *other], workload.files, duration))
    rows, preprocessing = [], workload.bundle.manifest.spec["preprocessing"]
    precisions = [name for name in precisions if name == "float32" or FRONT_INT8 in workload.bundle.manifest.files]
    for name in peers:
        bodies = as_json(workload.files) if name == "LitServe" else workload.files
        for precision in precisions:
            model = {"model": str(workload.plain_model(precision == "int8")), "preprocessing": preprocessing}
            for settings in peer_settings(name, 16 if preprocessing["height"] <= 64 else 4):
                title = "{name} {0}, {workers} x {threads} threads, batch {batch}".format(precision, **settings)
                peer = json.dumps(settings | model)
                (results,) = measure({"": title}, ["benchmarks.peers"], bodies, duration, PEER=peer)
                rows.append(Row(name, precision, *results))
    engine_rates(workload)
    for server, precision in dict.fromkeys((row.server, row.precision) for row in rows):
        runs = [row for row in rows if (row.server, row.precision) == (server, precision)]
        rate, median = max(row.busy.rate for row in runs), min(row.lone.median_ms for row in runs)
        for title, (lone, busy) in ours.items():
            print(
                f"Against {server} with {precision}, {title}: {busy.rate / rate:.2f}x the throughput, "
                f"a lone request {median / lone.median_ms:.2f}x as fast"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--imagenette", type=Path, help="a folder with train/ and val/, for the photo workload")
    parser.add_argument("--seconds", type=int, default=4, help="of load on each configuration")
    parser.add_argument("--photo-bundle", type=Path, help="ImageNet VGG16 built on those photos, to spare building it")
    parser.add_argument("--peers", nargs="+", default=["LitServe", "mosec"], choices=["LitServe", "mosec"])
    options = parser.parse_args()
    compare(workloads.full_width(), options.peers, ["float32", "int8"], options.seconds)
    compare(workloads.quarter_width(), options.peers, ["float32"], options.seconds)
    if options.imagenette:
        compare(
            workloads.photos(options.imagenette, options.photo_bundle), options.peers, ["float32"], 3 * options.seconds
        )
    print()
    wct.main()


if __name__ == "__main__":
    main()
