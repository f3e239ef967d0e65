import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from colorfast.reconstruction.cache import Cache


def sized(count):
    return lambda: np.zeros(count, np.uint8)


def test_the_value_used_longest_ago_goes_first():
    cache = Cache(25)
    first, second = cache.get("first", sized(10)), cache.get("second", sized(10))
    cache.get("first", sized(10))
    cache.get("third", sized(10))
    assert cache._values.currsize == 20
    assert cache.get("first", sized(10)) is first
    assert cache.get("second", sized(10)) is not second


def test_a_value_beyond_the_bound_is_kept_alone():
    cache = Cache(25)
    small = cache.get("small", sized(10))
    assert cache.get("large", sized(100)) is cache.get("large", sized(100))
    assert cache.get("small", sized(10)) is not small


def test_a_failure_is_not_remembered():
    cache = Cache(25)
    with pytest.raises(ValueError):
        cache.get("key", sized(-1))
    assert len(cache.get("key", sized(3))) == 3


def test_a_slow_value_is_made_once_and_holds_up_no_hit():
    cache, started, release = Cache(100), threading.Event(), threading.Event()
    ready = cache.get("ready", sized(1))

    def slow():
        started.set()
        assert release.wait(30)
        return np.zeros(1)

    with ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(cache.get, "slow", slow) for _ in range(4)]
        started.wait()
        assert cache.get("ready", sized(1)) is ready
        release.set()
    assert len({id(future.result()) for future in waiting}) == 1
