import base64
from contextlib import closing

import numpy as np
import pytest

from colorfast import ColorfastError, Reconstructor
from colorfast.reference_index.redis_cache import SharedCache
from tests.service.rig import IMAGES, Redis, Traffic, metric, repeating
from tests.support import Server, free_port, run, wait_until

STATISTICS = "colorfast:statistics:*"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as running:
        yield running


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, store):
    """It has no memory cache, so every batch goes to Redis, and one thread, so a request is one batch."""
    arguments = "mnist", "--redis", store.url, "--cache-mib", 0, "--threads", 1
    with Server(tmp_path_factory.mktemp("gateway"), *arguments) as running:
        yield running


@pytest.fixture(scope="module")
def replica(tmp_path_factory, store):
    with Server(tmp_path_factory.mktemp("replica"), "mnist", COLORFAST_REDIS=store.url) as running:
        yield running


def hits(server, answers, count=20):
    """By tier, for one request of `count` images, whose answers must be right."""
    tiers = "memory", "redis", "file"
    before = [metric(server, "cache_hits_total", tier=tier) for tier in tiers]
    body = {"images": [base64.b64encode(image).decode() for image in IMAGES[:: 100 // count]]}
    assert server.post("/classify", json=body).json()["results"] == answers[:: 100 // count]
    return {tier: metric(server, "cache_hits_total", tier=tier) - old for tier, old in zip(tiers, before, strict=True)}


def fill(server, answers):
    wait_until(lambda: (found := hits(server, answers))["redis"] and not found["file"])


def test_one_replica_fills_redis_and_another_then_its_own_memory(store, gateway, replica, answers):
    fill(gateway, answers)
    prefixes = {key.decode().rpartition(":")[0] for key in store.client.keys(STATISTICS)}
    assert prefixes == {f"colorfast:statistics:{answers[0]['bundle']}"}
    assert hits(replica, answers)["redis"] > 0
    assert hits(replica, answers) == {"memory": 20, "redis": 0, "file": 0}


def test_a_batch_makes_one_round_trip(store, gateway, answers):
    fill(gateway, answers)
    store.client.config_resetstat()
    batches = metric(gateway, "batch_size_count", queue="engine")
    assert hits(gateway, answers)["redis"] > 1
    assert metric(gateway, "batch_size_count", queue="engine") == batches + 1
    commands = {name.removeprefix("cmdstat_"): row["calls"] for name, row in store.client.info("commandstats").items()}
    assert commands["mget"] == 1
    assert "get" not in commands


@pytest.mark.parametrize(
    "alter",
    [
        lambda values: values[1:] + values[:1],
        lambda values: [value[:-1] + bytes([value[-1] ^ 0x40]) for value in values],
        lambda values: [value[:-4] for value in values],
        lambda values: [np.full(len(value) // 4, np.nan, "<f4").tobytes() for value in values],
        lambda values: [b""] * len(values),
    ],
    ids=["another reference's", "one bit", "cut off", "NaN", "empty"],
)
def test_altered_entries_are_ignored_and_repaired(store, gateway, answers, alter):
    fill(gateway, answers)
    keys = store.client.keys(STATISTICS)
    store.client.mset(dict(zip(keys, alter(store.client.mget(keys)), strict=True)))
    assert hits(gateway, answers)["redis"] == 0
    fill(gateway, answers)


def test_entries_of_another_type_are_ignored_and_repaired(store, gateway, answers):
    fill(gateway, answers)
    for key in store.client.keys(STATISTICS):
        store.client.delete(key)
        store.client.rpush(key, "a list")
    assert hits(gateway, answers)["redis"] == 0
    fill(gateway, answers)


@pytest.mark.parametrize(("fault", "up"), [("frozen", 0), ("killed", 0), ("flushed", 1), ("full", 1)])
def test_no_request_fails_or_changes_and_the_cache_recovers(store, gateway, answers, fault, up):
    fill(gateway, answers)
    traffic = Traffic(gateway, answers)
    with repeating(traffic.send, 4):
        traffic.wait_for(20)
        with getattr(store, fault)():
            from_file = metric(gateway, "cache_hits_total", tier="file")
            traffic.wait_for(120)
            assert metric(gateway, "cache_hits_total", tier="file") > from_file
            wait_until(lambda: metric(gateway, "redis_up") == up)
            assert gateway.get("/v2/health/ready").status_code == 200
        traffic.wait_for(20)
    assert set(traffic.statuses) == {200}
    fill(gateway, answers)
    assert metric(gateway, "redis_up") == 1


def test_batches_do_not_each_wait_for_a_frozen_redis(store, gateway, answers):
    fill(gateway, answers)
    store.client.config_resetstat()
    with store.frozen():
        for _ in range(10):
            hits(gateway, answers)
    # Redis now runs what it was sent meanwhile.
    wait_until(lambda: metric(gateway, "redis_up") == 1)
    assert store.client.info("commandstats").get("cmdstat_mget", {"calls": 0})["calls"] <= 1


def test_the_server_starts_without_redis_and_finds_it_later(tmp_path, answers):
    late = Redis(tmp_path)
    with Server(tmp_path, "mnist", "--redis", late.url, "--cache-mib", 0) as server:
        assert hits(server, answers)["redis"] == 0
        with late:
            fill(server, answers)


def registered(gateway, seed):
    wait_until(lambda: metric(gateway, "redis_up") == 1)
    operator = {"kind": "matrix", "rows": np.random.default_rng(seed).normal(size=(20, 784)).tolist()}
    registration = gateway.post("/operators", json=operator).json()
    assert registration.pop("shared")
    return operator, {"measurements": [0.5] * 20, "operator": registration}


def test_an_operator_registered_with_one_gateway_works_on_another(gateway, replica):
    operator, body = registered(gateway, 0)
    wait_until(lambda: metric(replica, "redis_up") == 1)
    expected = Reconstructor().reconstruct(body["measurements"], operator).pixels
    np.testing.assert_allclose(replica.post("/reconstruct", json=body).json()["pixels"], expected, atol=1e-4)


def test_an_altered_operator_is_not_used_until_its_owner_puts_it_back(store, gateway, replica):
    _, body = registered(gateway, 1)
    _, other = registered(gateway, 2)
    key, other_key = (f"colorfast:operator:{request['operator']['id']}" for request in (body, other))
    assert store.client.copy(other_key, key, replace=True)
    assert replica.post("/reconstruct", json=body).status_code == 404
    expected = gateway.post("/reconstruct", json=body).json()
    wait_until(lambda: replica.post("/reconstruct", json=body).json() == expected)


def test_an_operator_registered_while_redis_is_down_is_shared_once_it_is_back(store, gateway, replica):
    with store.killed():
        registration = gateway.post("/operators", json={"kind": "mask", "indices": [400]}).json()
        assert not registration.pop("shared")
        body = {"measurements": [0.5], "operator": registration}
        assert gateway.post("/reconstruct", json=body).status_code == 200
    wait_until(lambda: all(server.post("/reconstruct", json=body).is_success for server in (gateway, replica)), 30)


def test_a_cluster_is_refused_at_the_start_and_never_counts_as_up(tmp_path):
    cluster = Redis(
        tmp_path, "--requirepass", Redis.PASSWORD, "--cluster-enabled", "yes", "--cluster-port", str(free_port())
    )
    states = []
    with closing(SharedCache(cluster.url, states.append)) as started_earlier, cluster:
        for assign_slots in (False, True):
            if assign_slots:
                cluster.client.execute_command("CLUSTER", "ADDSLOTS", *range(16384))
                wait_until(lambda: b"cluster_state:ok" in cluster.client.execute_command("CLUSTER", "INFO"))
            for url in (cluster.url, f"{cluster.url}/1"):
                with pytest.raises(ColorfastError, match="Redis Cluster is not supported"):
                    SharedCache(url, print)
            started_earlier.write({})
        result = run("serve", "mnist", "--port", 0, COLORFAST_REDIS=cluster.url)
    assert (result.returncode, "Redis Cluster is not supported" in result.stderr) == (1, True)
    assert states == [False]
