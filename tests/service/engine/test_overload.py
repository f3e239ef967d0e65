import asyncio
import base64
import json
import threading
import time
from contextlib import ExitStack

import psutil
import pytest
from PIL import Image

from colorfast.service.engine.batching import Batcher, Task
from colorfast.service.engine.call import Account, Call
from colorfast.service.engine.door import Door
from colorfast.service.engine.errors import OverloadedError
from colorfast.service.settings import Settings
from tests.service.rig import (
    IMAGES,
    MEASURED,
    FaultyServer,
    Traffic,
    connect,
    head,
    limited,
    metric,
    repeating,
    response_on,
)
from tests.support import encoded, wait_until

QUEUE = 8
INFER = {"inputs": [{"name": "images", "shape": [1, 1, 28, 28], "datatype": "FP32", "data": [0.0] * 784}]}
BUSY, QUIET = "X-API-Key: busy-secret", "X-API-Key: quiet-secret"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    arguments = "mnist", "--threads", 1, "--queue-size", QUEUE, "--timeout", 600
    keys = "busy:busy-secret,quiet:quiet-secret"
    with FaultyServer(tmp_path_factory.mktemp("small"), *arguments, COLORFAST_API_KEYS=keys) as server:
        server.client.headers["x-api-key"] = "busy-secret"
        yield server


def call_of(caller):
    return Call(caller, time.monotonic() + 60, Account(0))


def depth(server):
    return metric(server, "queue_depth", queue="engine")


def enqueue(stack, server, numbers, *headers):
    target = depth(server) + len(numbers)
    requests = (head(len(IMAGES[number]), *headers) + IMAGES[number] for number in numbers)
    connections = [stack.enter_context(connect(server, request)) for request in requests]
    wait_until(lambda: depth(server) == target)
    return connections


def test_a_full_queue_refuses_on_every_route_and_answers_what_it_took(small, answers):
    numbers = range(0, 10 * QUEUE, 10)
    with ExitStack() as stack:
        with small.stalled(BUSY):
            waiting = enqueue(stack, small, numbers, BUSY)
            for refused in (
                small.post("/classify", content=IMAGES[0]),
                small.post("/v2/models/mnist/infer", json=INFER),
                small.post("/reconstruct", json=MEASURED),
                small.post("/operators", json=MEASURED["operator"]),
            ):
                assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
                assert "try again" in refused.json()["error"]
            assert depth(small) == QUEUE
            assert small.get("/v2/health/live").status_code == small.get("/v2/health/ready").status_code == 200
        assert [response_on(connection)[2] for connection in waiting] == [answers[number] for number in numbers]
    assert small.batches[-1] == QUEUE


def test_under_overload_every_accepted_request_gets_its_own_answer(small, answers):
    traffic = Traffic(small, answers)
    with small.switched("slow"), repeating(traffic.send, 4 * QUEUE):
        traffic.wait_for(100, 429)
        traffic.wait_for(100)
        assert small.get("/v2/health/ready").status_code == 200
    assert set(traffic.statuses) == {200, 429}
    assert depth(small) == 0


def test_one_keys_flood_does_not_refuse_another(small, answers):
    flood, quiet = Traffic(small, answers), Traffic(small, answers, headers={"x-api-key": "quiet-secret"})
    with small.switched("slow"), repeating(flood.send, 4 * QUEUE):
        flood.wait_for(10, 429)
        for number in range(10):
            quiet.send(number)
    assert quiet.statuses == {200: 10}


def test_keys_take_turns(small, classifier):
    size = classifier.batch_size
    with ExitStack() as stack:
        with small.stalled(BUSY):
            first = stack.enter_context(connect(small, b"".join(images_request(3 * size, BUSY))))
            wait_until(lambda: depth(small) == 3 * size)
            (second,) = enqueue(stack, small, [1], QUIET)
        assert response_on(first)[0] == response_on(second)[0] == 200
    assert small.batches[-4:] == [size, 1, size, size]


def test_a_deadline_holds_while_the_batcher_is_stuck_and_frees_its_place(small):
    with small.stalled(BUSY):
        begun = len(small.batches)
        late = small.post("/classify", content=IMAGES[0], headers={"x-request-timeout": "1"})
        assert (late.status_code, late.headers["retry-after"]) == (503, "1")
        assert "deadline" in late.json()["error"]
        assert depth(small) == 0
    assert small.post("/classify", content=IMAGES[0]).status_code == 200
    assert len(small.batches) == begun + 1


def test_one_requests_deadline_spares_its_neighbours(small, answers):
    with ExitStack() as stack:
        with small.stalled(BUSY):
            (patient,) = enqueue(stack, small, [50], BUSY)
            assert small.post("/classify", content=IMAGES[0], headers={"x-request-timeout": "1"}).status_code == 503
        assert response_on(patient)[2] == answers[50]


def images_request(count, *headers):
    body = json.dumps({"images": [base64.b64encode(IMAGES[0]).decode()] * count}).encode()
    return head(len(body), *headers), body


def test_a_client_that_leaves_frees_its_places_and_spares_its_neighbour(small, answers):
    left = metric(small, "requests_total", status="499")
    with ExitStack() as stack:
        with small.stalled(BUSY):
            (staying,) = enqueue(stack, small, [20], BUSY)
            with connect(small, b"".join(images_request(256, BUSY))):
                wait_until(lambda: depth(small) == 257)
            wait_until(lambda: depth(small) == 1, 10)
        assert response_on(staying)[2] == answers[20]
    assert (small.batches[-1], metric(small, "requests_total", status="499")) == (1, left + 1)
    assert '"level":"error"' not in small.log


def test_the_images_of_a_client_that_leaves_are_not_decoded(tmp_path):
    """On a server of its own, since the image in a decoder's hands is counted only after the queue has emptied."""
    text = base64.b64encode(encoded(Image.new("L", (4000, 4000)))).decode()
    body = json.dumps({"images": [text] * 256}).encode()
    with FaultyServer(tmp_path, "mnist", "--only", "classify", "--threads", 1) as server:
        with connect(server, head(len(body)) + body):
            wait_until(lambda: metric(server, "queue_depth", queue="intake") > 1)
        wait_until(lambda: not metric(server, "queue_depth"))
        assert metric(server, "stage_seconds_count", stage="decode") < 200


def test_requests_let_in_together_wait_undecoded_and_are_all_answered(small, answers):
    start, body = images_request(QUEUE, BUSY, "Expect: 100-continue")
    with ExitStack() as stack:
        with small.stalled(BUSY):
            admitted = [stack.enter_context(connect(small, start)) for _ in range(3)]
            assert {connection.recv(99) for connection in admitted} == {b"HTTP/1.1 100 Continue\r\n\r\n"}
            decoded = metric(small, "stage_seconds_count", stage="decode")
            for connection in admitted:
                connection.sendall(body)
            wait_until(lambda: depth(small) == QUEUE)
            with connect(small, start) as refused:
                assert response_on(refused)[0] == 429
            assert metric(small, "stage_seconds_count", stage="decode") == decoded + QUEUE
        assert [response_on(connection)[2] for connection in admitted] == [{"results": [answers[0]] * QUEUE}] * 3


def test_with_every_connection_owed_an_answer_a_new_one_is_told_the_limit(tmp_path):
    with FaultyServer(tmp_path, "mnist", "--only", "classify", "--threads", 1) as server, ExitStack() as stack:
        with server.stalled():
            waiting = enqueue(stack, server, range(89))
            with limited(server, psutil.RLIMIT_NOFILE, 120):
                server.client.close()  # Its idle connection would be the one to go.
                wait_until(lambda: len(psutil.Process(server.process.pid).net_connections()) == 91)
                with connect(server) as refused:
                    status, _, body = response_on(refused)
        assert (status, "limit of 90 connections" in body["error"]) == (503, True)
        assert {response_on(connection)[0] for connection in waiting} == {200}


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "soon"])
def test_a_deadline_must_be_a_positive_number(small, seconds):
    assert small.post("/classify", content=IMAGES[0], headers={"x-request-timeout": seconds}).status_code == 400


def test_free_workers_share_a_request_that_would_fit_in_one_batch():
    both = threading.Barrier(2)
    task = Task("sizes", lambda batch: (both.wait(30), [len(batch)] * len(batch))[-1], 32, "classify")
    batcher = Batcher("test", workers=2, stretch=60)
    wait_until(lambda: batcher._free == 2)

    async def sizes():
        return await batcher.submit(call_of("a"), task, range(6))

    assert asyncio.run(sizes()) == [3] * 6
    batcher.close()


def test_a_queue_that_is_backed_up_refuses_before_it_is_full():
    begun, allowed = threading.Semaphore(0), threading.Semaphore(0)
    task = Task("echo", lambda batch: (begun.release(), allowed.acquire(timeout=60), batch)[-1], 1, "classify")
    batcher = Batcher("test", workers=1, stretch=0.05)
    door = Door(Settings(timeout=0.2), Batcher("idle", workers=0, stretch=60), batcher)

    async def back_up():
        result = asyncio.create_task(batcher.submit(call_of("a"), task, [1, 2, 3]))
        await asyncio.to_thread(begun.acquire)
        await asyncio.sleep(0.1)
        allowed.release()
        begun.acquire()
        with pytest.raises(OverloadedError, match="s of work"):
            door.admit("a", 0)
        door.admit("b", 0)
        allowed.release(2)
        assert await result == [1, 2, 3]
        door.admit("a", 0)

    asyncio.run(back_up())
    batcher.close()
