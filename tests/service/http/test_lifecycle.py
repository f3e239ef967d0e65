"""Starting, dying and stopping."""

from contextlib import ExitStack

import pytest

from tests.service.rig import (
    IMAGES,
    FaultyServer,
    connect,
    head,
    loaded_workers,
    log_lines,
    metric,
    refuses_connections,
    response_on,
)
from tests.support import Server, run, wait_until


def request(number):
    return head(len(IMAGES[number])) + IMAGES[number]


def test_readiness_follows_warm_up_and_liveness_the_batcher(tmp_path):
    (tmp_path / "hold").touch()
    server = FaultyServer(tmp_path, "mnist", "--threads", 1)
    try:
        wait_until(lambda: server.batches)
        open_early = not refuses_connections(server.port)
    finally:
        (tmp_path / "hold").unlink()
    with server:
        assert not open_early
        assert server.get("/v2/health/live").status_code == 200
        with server.switched("die"):
            assert server.post("/classify", content=IMAGES[0], headers={"x-request-timeout": "2"}).status_code == 503
            wait_until(lambda: server.get("/v2/health/live").status_code == 503)
        assert server.get("/v2/health/ready").status_code == 503
    assert any("injected" in line.get("exception", "") for line in log_lines(server))
    assert server.process.returncode == 0


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_drains_with_nothing_lost(tmp_path, answers, workers):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    arguments = "mnist", "--threads", 1, "--workers", workers, "--timeout", 120
    with FaultyServer(tmp_path, *arguments, TMPDIR=str(scratch)) as server, ExitStack() as stack:
        wait_until(lambda: loaded_workers(server) == workers)
        kept_alive = stack.enter_context(connect(server, request(0)))
        assert response_on(kept_alive)[0] == 200
        with server.switched("hold"):
            done = sum(server.batches)
            uploading = stack.enter_context(connect(server, request(99)[:-10]))
            waiting = {number: stack.enter_context(connect(server, request(number))) for number in range(0, 90, 5)}
            wait_until(lambda: metric(server, "queue_depth") + sum(server.batches) - done == len(waiting))
            server.process.terminate()
            wait_until(lambda: refuses_connections(server.port))
            kept_alive.sendall(request(98))
            uploading.sendall(request(99)[-10:])
        for number, connection in (waiting | {98: kept_alive, 99: uploading}).items():
            _, headers, answer = response_on(connection)
            assert (answer, headers["connection"]) == (answers[number], "close")
        assert server.process.wait(60) == 0
    assert list(scratch.glob("colorfast-*")) == []


def test_a_start_removes_the_scratch_of_a_killed_server_and_no_other_folder(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (scratch / "colorfast-serve-notes").mkdir()

    def folders():
        return set(scratch.glob("colorfast-*"))

    def start_and_fail():
        assert run("serve", "absent", TMPDIR=str(scratch)).returncode == 1

    others = folders()
    with Server(tmp_path, "mnist", "--only", "classify", TMPDIR=str(scratch)) as server:
        start_and_fail()
        server.process.kill()
    assert len(folders() - others) == 1
    start_and_fail()
    assert folders() == others
