"""Every other way in, timed in one run: `python -m benchmarks.paths`"""

import base64
import io
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import colorfast
from benchmarks import workloads
from benchmarks.load import memory_mb
from benchmarks.timing import seconds
from colorfast.bundle.classifier_spec import SELECTOR
from colorfast.reconstruction import random_mask
from tests.service.rig import Redis
from tests.support import SEVEN, Server, encoded, run


def report(title: str, each: float, items: int = 1) -> None:
    print(f"{title:<48}{each * 1e3:9.2f} ms" + f"{each / items * 1e3:9.3f} ms an item" * (items > 1), flush=True)


def time_requests(server: Server, cases: list[tuple[str, int, str, dict]]) -> None:
    for title, items, route, request in cases:
        built = server.client.build_request("POST", route, **request)
        built.read()
        report(title, seconds(lambda built=built: server.client.send(built).raise_for_status()), items)


def main(folder: Path) -> None:
    small = workloads.quarter_width()
    files = [file.read_bytes() for file in small.files[:256]]
    pixels = np.stack([np.asarray(Image.open(file)) for file in small.files[:256]])
    photo = Image.effect_noise((500, 375), 60).convert("RGB").resize((4000, 3000), Image.Resampling.BICUBIC)
    mask, table = random_mask(784, 0.6, 0), io.BytesIO()
    np.save(table, vectors := mask.measure(pixels[:, None] / 255))
    tensor = (pixels / 255).astype("<f4").tobytes()
    head = (
        b'{"inputs": [{"name": "images", "shape": [256, 1, 28, 28], "datatype": "FP32", '
        b'"parameters": {"binary_data_size": %d}}], "parameters": {"binary_data_output": true}}' % len(tensor)
    )
    binary = {"content": head + tensor, "headers": {"inference-header-content-length": str(len(head))}}
    one, many = {"content": files[0]}, {"files": [("file", file) for file in files]}

    started = time.perf_counter()
    with Server(folder) as server:
        report("default server, start to ready", time.perf_counter() - started)
        print(f"{'its memory':<48}{memory_mb(server.process.pid):9.0f} MB")
        registered = server.post("/operators", json=mask.model_dump()).json()["id"]
        cases = [
            ("raw digit", 1, "/classify", one),
            ("multipart, 1 digit", 1, "/classify", {"files": {"file": files[0]}}),
            ("multipart, 256 digits", 256, "/classify", many),
            ("JSON, 256 digits", 256, "/classify", {"json": {"images": [base64.b64encode(f).decode() for f in files]}}),
            ("v2 binary tensor, 256 digits", 256, "/v2/models/mnist/infer", binary),
            ("12-megapixel JPEG", 1, "/classify", {"content": encoded(photo, "JPEG", quality=90)}),
            ("12-megapixel PNG", 1, "/classify", {"content": encoded(photo, compress_level=1)}),
            ("reconstruct 1", 1, "/reconstruct", {"json": {"measurements": [*vectors[0]], "operator": registered}}),
            ("reconstruct 256, as .npy", 256, f"/reconstruct?operator={registered}", {"content": table.getvalue()}),
        ]
        time_requests(server, cases)
    with Redis(folder) as redis, Server(folder, "--redis", redis.url, "--cache-mib", 0) as server:
        time_requests(server, [("raw digit, statistics from Redis", 1, "/classify", one)])
    onnx.save(workloads.whole_model(small.bundle), model := folder / "model.onnx")
    options = {"layers": [7, 10, 13], "guide": small.bundle.file(SELECTOR), "epsilon": 0.3}
    with Server(folder, colorfast.build(model, workloads.digits(), folder / "layers", **options).path) as server:
        time_requests(server, [("multipart, 256 digits, three layers", 256, "/classify", many)])
    classifier = colorfast.Classifier()
    report("library, 256 digits", seconds(lambda: classifier.classify_many(files)), 256)
    report("colorfast --help", seconds(lambda: run("--help")))
    report("colorfast classify, 1 digit", seconds(lambda: run("classify", SEVEN)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
