"""Loaded into a server through PYTHONPATH, so that a test can stall or kill its batcher by making a file."""

import os
import time
from pathlib import Path

from colorfast import Classifier

SWITCHES = Path(os.environ["FAULT_SWITCHES"])
answer = Classifier.answer


def faulty(self, images, *arguments):
    with (SWITCHES / "batches").open("a") as batches:
        batches.write(f"{len(images)}\n")
    while (SWITCHES / "hold").exists():
        time.sleep(0.01)
    if (SWITCHES / "die").exists():
        raise BaseException("injected")
    if (SWITCHES / "slow").exists():
        time.sleep(0.05)
    return answer(self, images, *arguments)


Classifier.answer = faulty
