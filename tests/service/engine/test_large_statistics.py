"""A bundle whose statistics are too large for a server to keep in its own memory."""

import psutil
import pytest

from colorfast.reference_index.statistics import COPIED_BYTES, ROWS
from tests.service.rig import IMAGES, Redis, enlarged, metric
from tests.support import Server, wait_until


@pytest.fixture(scope="module")
def large(tmp_path_factory, classifier):
    return enlarged(classifier, tmp_path_factory.mktemp("large") / "large", COPIED_BYTES + 2**20)


def results(server, images):
    return server.post("/classify", files=[("file", (None, image)) for image in images]).json()["results"]


def test_redis_stands_in_for_the_file_and_no_overwritten_row_is_used(large, answers, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    expected = [answer | {"model": "large", "bundle": large.digest, "filename": None} for answer in answers]
    with (
        Redis(tmp_path) as store,
        Server(tmp_path, large.path, "--redis", store.url, "--cache-mib", 0, TMPDIR=str(scratch)) as server,
    ):

        def from_redis_alone():
            reads = metric(server, "cache_hits_total", tier="file")
            assert results(server, IMAGES[:10]) == expected[:10]
            return metric(server, "cache_hits_total", tier="file") == reads

        wait_until(from_redis_alone)
        maps = psutil.Process(server.process.pid).memory_maps()
        assert [mapped.path for mapped in maps if mapped.path.startswith(str(scratch))] == []
        assert sum(file.stat().st_size for file in scratch.rglob("*")) < 2**20

        file = large.file(ROWS)
        original = file.read_bytes()
        other_rows = original[:128] + original[128 + len(original) // 2 :]
        for content in (b"", other_rows):
            file.write_bytes(content)
            assert results(server, IMAGES[:10]) == expected[:10]
            refusals = results(server, IMAGES[-10:])
            assert {(item["status"], "overwritten" in item["error"]) for item in refusals} == {(503, True)}
        file.write_bytes(original)
        assert results(server, IMAGES[-10:]) == expected[-10:]


def test_a_bundle_whose_file_is_deleted_goes_on_answering(large, answers, tmp_path):
    with Server(tmp_path, large.path) as server:
        large.file(ROWS).unlink()
        for _ in range(2):
            assert [item["label"] for item in results(server, IMAGES[::10])] == [one["label"] for one in answers[::10]]
        assert [metric(server, "cache_hits_total", tier=tier) >= 9 for tier in ("file", "memory")] == [True, True]
