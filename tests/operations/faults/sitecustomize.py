"""Loaded into a server through PYTHONPATH, so that a test can stall or kill its batcher by making a file."""

import os
import time
from pathlib import Path

from colorfast.defense.pipeline import Defense

SWITCHES = Path(os.environ["FAULT_SWITCHES"])
defend = Defense.defend


def faulty(self, images, *arguments):
    with (SWITCHES / "batches").open("a") as batches:
        batches.write(f"{len(images)}\n")
    while (SWITCHES / "hold").exists():
        time.sleep(0.01)
    if (SWITCHES / "die").exists():
        raise BaseException("injected")
    if (SWITCHES / "slow").exists():
        time.sleep(0.05)
    return defend(self, images, *arguments)


Defense.defend = faulty
