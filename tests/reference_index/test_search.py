import numpy as np
import pytest

from colorfast.reference_index.search import IndexData, ReferenceIndex, recall

RNG = np.random.default_rng(0)
KEYS = RNG.normal(size=(3000, 8)).astype(np.float32)
GROUPS = np.concatenate([RNG.integers(0, 2, 2999), [2]])
QUERIES = RNG.normal(size=(200, 8)).astype(np.float32)
ASKED = RNG.integers(0, 3, 200)


def test_a_small_index_is_exact_within_the_group():
    index = ReferenceIndex(IndexData.partition(KEYS, GROUPS))
    found, distance = index.search(QUERIES, ASKED)
    distances = np.where(ASKED[:, None] == GROUPS, np.linalg.norm(QUERIES[:, None] - KEYS, axis=2), np.inf)
    assert index.exact
    np.testing.assert_array_equal(found, distances.argmin(1))
    np.testing.assert_allclose(distance, distances.min(1), rtol=1e-5)


def test_an_approximate_index_never_leaves_the_group_and_reports_its_recall(monkeypatch):
    data = IndexData.partition(KEYS, GROUPS, scan_limit=1000)
    wide = ReferenceIndex(data)
    monkeypatch.setattr("colorfast.reference_index.search.MAX_PROBES", 2)
    narrow = ReferenceIndex(data)
    for index in (wide, narrow):
        assert not index.exact
        np.testing.assert_array_equal(GROUPS[index.search(QUERIES, ASKED)[0]], ASKED)
    assert recall(narrow, KEYS, QUERIES, ASKED) < 0.95 < recall(wide, KEYS, QUERIES, ASKED)


@pytest.mark.parametrize("scan_limit", [1000, 10**9])
@pytest.mark.parametrize("value", [np.nan, np.inf, 3e38])
def test_a_query_with_no_neighbour_gets_a_reference_of_its_group(scan_limit, value):
    index = ReferenceIndex(IndexData.partition(KEYS, GROUPS, scan_limit))
    found, distance = index.search(np.full((3, 8), value, np.float32), np.arange(3))
    assert GROUPS[found].tolist() == [0, 1, 2]
    assert (distance > 1e18).all()


def test_a_neighbour_from_another_group_is_never_used():
    index = ReferenceIndex(IndexData.partition(KEYS, GROUPS))
    index._references = ReferenceIndex(IndexData.partition(KEYS, (GROUPS + 1) % 3))._references
    np.testing.assert_array_equal(GROUPS[index.search(QUERIES, ASKED)[0]], ASKED)
