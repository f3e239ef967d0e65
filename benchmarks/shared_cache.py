"""Two replicas and one Redis, on a synthetic bundle with 2 GB of statistics: `python -m benchmarks.shared_cache`.

The bundle is the digit one with 5,000 references, each padded to the 400 KB of a VGG16 layer on photos. It needs the
dev extra, redis-server, Linux, and 2 GB of disk.
"""

import io
import itertools
import tempfile
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks.load import cpu_seconds
from colorfast import Classifier
from tests.service.rig import IMAGES, Redis, enlarged, metric
from tests.support import Server, encoded

SIZE, COPIES = 2 * 10**9, 10
TIERS = "memory", "redis", "file"


def moved_digits() -> list[bytes]:
    pictures = [np.asarray(Image.open(io.BytesIO(image))) for image in IMAGES]
    shifts = itertools.product((-2, 0, 2), (-2, 0, 2))
    return [encoded(Image.fromarray(np.roll(picture, shift, (0, 1)))) for shift in shifts for picture in pictures]


def replica(title: str, folder: Path, images: list[bytes], *options: str) -> list[str]:
    """Gives its labels."""
    scratch = Path(tempfile.mkdtemp(dir=folder))
    with Server(folder, "large", "--threads", 1, *options, TMPDIR=str(scratch)) as server:
        process = psutil.Process(server.process.pid)
        start, written, labels = cpu_seconds(process.pid), process.io_counters().write_chars, []
        before = [metric(server, "cache_hits_total", tier=tier) for tier in TIERS]
        for first in range(0, len(images), 10):
            files = [("file", image) for image in images[first : first + 10]]
            labels += [answer["label"] for answer in server.post("/classify", files=files).json()["results"]]
        each = (cpu_seconds(process.pid) - start) / len(images)
        hits = {
            tier: int(metric(server, "cache_hits_total", tier=tier) - old)
            for tier, old in zip(TIERS, before, strict=True)
        }
        print(
            f"{title}: ready after {start:.1f} CPU s and {written / 1e6:.0f} MB written; rows from {hits}; "
            f"{each * 1e3:.1f} CPU ms an image; {process.memory_info().rss / 1e6:.0f} MB resident",
            flush=True,
        )
    return labels


def main(folder: Path) -> None:
    enlarged(Classifier(), folder / "large", SIZE, COPIES)
    images = moved_digits()
    expected = replica("no Redis", folder, images)
    with Redis(folder) as store:
        for title in ("first replica", "second replica"):
            if replica(title, folder, images, "--redis", store.url) != expected:
                raise SystemExit(f"the {title} gave other labels")
        print(f"Redis holds {store.client.dbsize()} rows in {store.client.info('memory')['used_memory'] / 1e6:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
