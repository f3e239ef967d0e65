"""Several worker processes behave as one server. The tests share it, and the later ones break it."""

import shutil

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
    refuses_connections,
    worker_processes,
)
from tests.support import wait_until


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    (scratch := (folder := tmp_path_factory.mktemp("pair")) / "scratch").mkdir()
    with FaultyServer(folder, "mnist", "--workers", 2, "--threads", 1, TMPDIR=str(scratch)) as server:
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


def test_the_workers_metrics_need_no_more_disk(pair):
    """Writing to a hole in a mapped file on a full disk is fatal."""
    files = list((pair.switches / "scratch").rglob("*.db"))
    assert {file.name.partition("_")[0] for file in files} == {"counter", "histogram", "gauge"}
    assert [file.name for file in files if file.stat().st_blocks * 512 < file.stat().st_size] == []


def test_workers_leave_with_a_killed_supervisor_and_take_the_scratch_folder(pair):
    workers = worker_processes(pair)
    pair.process.kill()
    try:
        wait_until(
            lambda: refuses_connections(pair.port) and not any((pair.switches / "scratch").glob("colorfast-*")), 20
        )
    except AssertionError:
        for worker in workers:
            worker.kill()
        raise


@pytest.mark.parametrize(("fault", "cause"), [("damaged", "fails its checksum"), ("crashing", "ended with status 1")])
def test_a_replacement_that_cannot_start_stops_the_server(tmp_path, classifier, fault, cause):
    bundle = shutil.copytree(classifier.bundle.path, tmp_path / "bundle")
    with FaultyServer(tmp_path, bundle, "--workers", 2, "--threads", 1) as server:
        wait_until(lambda: loaded_workers(server) == 2)
        (bundle / "statistics.npy" if fault == "damaged" else tmp_path / "die").write_bytes(b"")
        workers = worker_processes(server)
        workers[0].kill()
        assert server.process.wait(30) == 1
    assert not any(worker.is_running() for worker in workers)
    assert cause in server.log.splitlines()[-1]
