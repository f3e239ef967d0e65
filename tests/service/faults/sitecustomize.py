"""Loaded into a server through PYTHONPATH, so that a test can stall or kill its batcher by making a file."""

import os
import time
from pathlib import Path

from colorfast import Classifier, Reconstructor

SWITCHES = Path(os.environ["FAULT_SWITCHES"])
answer, prepare, load = Classifier.answer, Reconstructor._prepare, Reconstructor.__init__
solve = Reconstructor.solve


def record(name, number):
    with (SWITCHES / name).open("a") as file:
        file.write(f"{number}\n")


def counted(self, operator, *arguments):
    record("preparations", operator.length)
    return prepare(self, operator, *arguments)


def slow_solve(self, *arguments):
    while (SWITCHES / "hold-reconstruction").exists():
        time.sleep(0.01)
    return solve(self, *arguments)


def faulty(self, images, *arguments):
    record("batches", len(images))
    while (SWITCHES / "hold").exists():
        time.sleep(0.01)
    if (SWITCHES / "die").exists():
        raise BaseException("injected")
    if (SWITCHES / "slow").exists():
        time.sleep(0.05)
    return answer(self, images, *arguments)


Classifier.answer, Reconstructor._prepare, Reconstructor.solve = faulty, counted, slow_solve
if "FAULT_CRAMPED_CACHE" in os.environ:
    Reconstructor.__init__ = lambda self, bundle, **_: load(self, bundle, cache_bytes=1)
