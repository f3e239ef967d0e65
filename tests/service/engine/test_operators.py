"""Measurement operators cost bounded time, memory and disk."""

import io
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from colorfast.errors import NotFoundError
from colorfast.reconstruction import Matrix
from colorfast.reconstruction.reconstructor import CHUNK
from colorfast.service.engine.errors import UnavailableError
from colorfast.service.engine.operator_store import SPARE_BYTES, OperatorStore
from tests.service.rig import FaultyServer, limited, metric, output_of
from tests.support import SEVEN, environment, wait_until


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    """Every operator is too large for its cache, as a few are for the real one."""
    (scratch := (folder := tmp_path_factory.mktemp("cramped")) / "scratch").mkdir()
    with FaultyServer(folder, "mnist", "--threads", 1, FAULT_CRAMPED_CACHE="1", TMPDIR=str(scratch)) as server:
        yield server


def test_operators_that_evict_each_other_are_each_prepared_once(cramped):
    bodies = [
        {"measurements": [[0.5] * 20] * (3 * CHUNK), "operator": {"kind": "gaussian", "count": 20, "seed": seed}}
        for seed in (1, 2)
    ]
    before = len(cramped.preparations)
    with ThreadPoolExecutor(2) as pool, cramped.switched("hold-reconstruction"):
        requests = [pool.submit(cramped.post, "/reconstruct", json=body) for body in bodies]
        wait_until(lambda: metric(cramped, "queue_depth", queue="reconstruction") > 2 * CHUNK)
    assert [len(request.result().json()["results"]) for request in requests] == [3 * CHUNK] * 2
    assert len(cramped.preparations) == before + 2


def test_a_long_reconstruction_does_not_hold_up_a_classifier(cramped):
    body = {"measurements": [[0.5]] * (CHUNK + 1), "operator": {"kind": "mask", "indices": [0]}}
    with ThreadPoolExecutor(1) as pool, cramped.switched("hold-reconstruction"):
        request = pool.submit(cramped.post, "/reconstruct", json=body)
        wait_until(lambda: metric(cramped, "queue_depth", queue="reconstruction") == 1)
        assert cramped.post("/classify", content=SEVEN.read_bytes()).json()["label"] == "7"
        assert not request.done()
    assert len(request.result().json()["results"]) == CHUNK + 1


def test_wrong_measurements_are_refused_before_the_operator_is_prepared(cramped):
    before, operator = cramped.preparations, {"kind": "gaussian", "count": 2, "seed": 3}
    for measurements, status in (([0.5], 400), ([[0.5, 0.5]] * 1025, 413)):
        body = {"measurements": measurements, "operator": operator}
        assert cramped.post("/reconstruct", json=body).status_code == status
    assert cramped.preparations == before


def test_an_operator_that_no_generator_can_use_is_not_registered(cramped):
    response = cramped.post("/operators", json={"kind": "gaussian", "count": 20_000_000, "seed": 0})
    assert (response.status_code, "the limit for images of 1 x 28 x 28 is 3,136" in response.text) == (413, True)


def test_a_failed_write_is_explained_and_leaves_nothing(cramped):
    np.save(file := io.BytesIO(), np.ones((1000, 784), np.float32))
    with limited(cramped, psutil.RLIMIT_FSIZE, 2**20):
        response = cramped.post("/operators", content=file.getvalue())
    assert (response.status_code, "temporary folder" in response.text) == (503, True)
    assert [path for path in (cramped.switches / "scratch").rglob("operators/**/*") if path.is_file()] == []
    assert cramped.post("/operators", content=file.getvalue()).status_code == 200


def test_on_a_small_disk_old_operators_make_room_but_not_in_vain(tmp_path, monkeypatch):
    old, new, huge = (Matrix(rows=np.ones((rows, 784))) for rows in (10, 11, 100))

    def usage(_):
        return SimpleNamespace(free=SPARE_BYTES + 50_000 - sum(file.stat().st_size for file in tmp_path.iterdir()))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    store = OperatorStore(tmp_path, None)
    store.register(old)
    store.register(new)
    with pytest.raises(UnavailableError):
        store.register(huge)
    assert store.find(new.id) == new
    with pytest.raises(NotFoundError):
        store.find(old.id)


def test_the_server_decomposes_on_one_thread():
    """Linear algebra threads spin, which on busy cores makes a decomposition ten times as costly."""
    program = (
        "import colorfast.cli, threadpoolctl, unittest.mock as mock, sys\n"
        "sys.modules['colorfast.service.server'] = mock.Mock()\n"
        "colorfast.cli.serve.serve()\n"
        "print(*{pool['num_threads'] for pool in threadpoolctl.threadpool_info() if pool['user_api'] == 'blas'})"
    )
    assert output_of(sys.executable, "-c", program, env=environment(OMP_NUM_THREADS="2")).split() == ["1"]
