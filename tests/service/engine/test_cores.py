"""How the server spreads its work over processes and threads."""

import asyncio
import threading
import time
from unittest.mock import Mock

import numpy as np
import pytest

from colorfast.bundle.classifier_spec import FRONT_INT8
from colorfast.images.preprocess import Preprocessing
from colorfast.service import settings, sizing
from colorfast.service.engine import lone
from colorfast.service.engine.batching import Batcher, Task
from colorfast.service.engine.call import Account, Call
from colorfast.service.settings import Settings
from tests.service.rig import IMAGES, loaded_workers, variant
from tests.support import Server, wait_until


@pytest.mark.parametrize(
    ("cores", "gib", "options", "workers"),
    [
        (4, 64, {}, 4),
        (64, 64, {}, 8),
        (16, 5, {}, 2),
        (4, 1, {}, 1),
        (4, 64, {"workers": 1}, 1),
        (4, 64, {"threads": 2}, 1),
        (4, 64, {"only": "reconstruct"}, 1),
    ],
)
def test_small_images_get_a_worker_a_core_within_the_memory(monkeypatch, tmp_path, cores, gib, options, workers):
    (limit := tmp_path / "memory.max").write_text(f"{gib * 2**30}\n")
    monkeypatch.setattr(sizing, "_MEMORY_LIMITS", [limit])
    monkeypatch.setattr(sizing.os, "sysconf", lambda _: 2**20)
    monkeypatch.setattr(settings, "usable_cores", lambda: cores)
    assert sizing.with_workers(Settings(device="cpu", **options)).workers == workers


def test_large_images_and_heavy_graphs_get_one_worker(monkeypatch, tmp_path, classifier):
    monkeypatch.setattr(settings, "usable_cores", lambda: 4)
    monkeypatch.setattr(sizing, "usable_memory", lambda: 2**40)
    large = variant(classifier, tmp_path / "large", preprocessing=Preprocessing(3, 224, 224)).bundle.path
    assert sizing.with_workers(Settings(bundles=["mnist", str(large)], device="cpu")).workers == 1
    monkeypatch.setattr(sizing, "MAX_GRAPH_BYTES", 2**20)
    assert sizing.with_workers(Settings(bundles=["mnist"], device="cpu")).workers == 1


def test_the_default_server_starts_its_workers_and_answers(tmp_path, answers):
    with Server(tmp_path, COLORFAST_WORKERS="") as server:
        wait_until(lambda: loaded_workers(server) == sizing.with_workers(Settings()).workers)
        assert server.post("/classify", content=IMAGES[0]).json() == answers[0]


def test_lone_images_get_every_core_until_another_worker_overlaps(classifier, digits, monkeypatch, tmp_path):
    monkeypatch.setattr(lone, "SHARED_BYTES", 0)
    graph, images = classifier.bundle.file(FRONT_INT8), digits[0][:20]
    front, other = (lone.ServingRuntime(2, tmp_path / "tally").load(graph, "fast") for _ in range(2))
    shared = front._shared = Mock(wraps=front._shared)
    np.testing.assert_array_equal([front(image[None])[0][0] for image in images], front(images)[0])
    assert shared.call_count == len(images) - lone.LONE_CALLS
    front._single = other  # Each call now has one of the other worker's begin within it.
    shared.reset_mock()
    for image in images:
        front(image[None])
    assert not shared.called


def test_a_spare_thread_works_only_on_a_backlog():
    batcher, busy, released = Batcher("test", 1, 1.0, spares=1), threading.Event(), threading.Event()
    call = Call("caller", time.monotonic() + 120, Account(0))

    def submit(items, run=list):
        return asyncio.ensure_future(batcher.submit(call, Task(run, run, 4, "test"), items))

    async def scenario():
        held = submit([0], lambda _: [busy.set() or released.wait()])
        await asyncio.to_thread(busy.wait)
        one_batch = submit(range(4))
        assert not (await asyncio.wait([one_batch], timeout=0.2))[0]
        more = submit([4])
        assert await one_batch == [0, 1, 2, 3]
        released.set()
        assert (await held, await more) == ([True], [4])

    try:
        asyncio.run(scenario())
    finally:
        released.set()
        batcher.close()
