"""Several worker processes behave as one server. The tests share it, and the last one breaks it."""

import pytest

from tests.service.rig import (
    IMAGES,
    MEASURED,
    FaultyServer,
    connect,
    head,
    loaded_workers,
    metric,
    only,
    worker_processes,
)
from tests.support import wait_until


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with FaultyServer(tmp_path_factory.mktemp("pair"), "mnist", "--workers", 2, "--threads", 1) as server:
        wait_until(lambda: loaded_workers(server) == 2)
        server.client.headers["connection"] = "close"
        server.client.get("/v2/health/live")
        yield server


def test_either_worker_reports_the_metrics_of_both(pair, answers):
    for count, worker in zip((3, 5), worker_processes(pair), strict=True):
        with only(worker, pair) as client:
            assert [client.post("/classify", content=image).json() for image in IMAGES[:count]] == answers[:count]
    for worker in worker_processes(pair):
        with only(worker, pair) as client:
            assert metric(client, "answers_total") == metric(client, "requests_total", route="/classify") == 8
            assert metric(client, "request_seconds_count", route="/classify") == 8


def test_an_operator_registered_with_one_worker_works_on_the_other(pair):
    first, second = worker_processes(pair)
    with only(first, pair) as client:
        registration = client.post("/operators", json=MEASURED["operator"]).json()
    with only(second, pair) as client:
        by_id = client.post("/reconstruct", json=MEASURED | {"operator": registration})
        assert (by_id.status_code, by_id.json()) == (200, client.post("/reconstruct", json=MEASURED).json())


def test_a_killed_worker_is_replaced_and_its_counts_stay_but_not_its_queue(pair):
    victim, _ = worker_processes(pair)
    counted = metric(pair, "answers_total")
    with pair.switched("hold"), only(victim, pair) as client:
        assert client.post("/classify", content=IMAGES[0], headers={"x-request-timeout": "1"}).status_code == 503
        with connect(pair, head(len(IMAGES[0])) + IMAGES[0]):
            wait_until(lambda: metric(client, "queue_depth") == 1)
            victim.kill()
    wait_until(lambda: loaded_workers(pair) == 3)
    assert (metric(pair, "queue_depth"), metric(pair, "answers_total")) == (0, counted)


def test_one_workers_dead_batcher_fails_liveness_on_both(pair):
    first, second = worker_processes(pair)
    with pair.switched("die"), only(first, pair) as client:
        assert client.post("/classify", content=IMAGES[0], headers={"x-request-timeout": "2"}).status_code == 503
    with only(second, pair) as client:
        wait_until(lambda: client.get("/v2/health/live").status_code == 503)
