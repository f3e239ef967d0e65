"""Every other way in, timed in one run: `python -m benchmarks.paths`"""

import base64
import gzip
import io
import tempfile
import time
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton
from PIL import Image

import colorfast
from benchmarks import workloads
from benchmarks.load import memory_mb
from benchmarks.timing import seconds
from colorfast.reconstruction import random_mask
from tests.service.rig import Redis
from tests.support import SEVEN, Server, encoded, free_port, run


def report(title: str, each: float, items: int = 1) -> None:
    print(f"{title:<48}{each * 1e3:9.2f} ms" + f"{each / items * 1e3:9.3f} ms an item" * (items > 1), flush=True)


def time_requests(server: Server, cases: list[tuple[str, int, str, dict]]) -> None:
    for title, items, route, request in cases:
        built = server.client.build_request("POST", route, **request)
        built.read()
        report(title, seconds(lambda built=built: server.client.send(built).raise_for_status()), items)


def time_grpc(port: int, pixels: np.ndarray) -> None:
    with triton.InferenceServerClient(f"127.0.0.1:{port}") as client:
        for count in (1, len(pixels)):
            tensor = triton.InferInput("images", [count, *pixels.shape[1:]], "FP32").set_data_from_numpy(pixels[:count])
            report(f"gRPC tensor, {count}", seconds(lambda tensor=tensor: client.infer("mnist", [tensor])), count)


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
    packed = {"content": gzip.compress(head + tensor), "headers": binary["headers"] | {"content-encoding": "gzip"}}
    with Server(folder, "--grpc-port", grpc_port := free_port(), COLORFAST_WORKERS="") as server:
        report("default server, start to ready", time.perf_counter() - started)
        print(f"{'its memory':<48}{memory_mb(server.process.pid):9.0f} MB")
        registered = server.post("/operators", json=mask.model_dump()).json()["id"]
        cases = [
            ("raw digit", 1, "/classify", one),
            ("multipart, 1 digit", 1, "/classify", {"files": {"file": files[0]}}),
            ("multipart, 256 digits", 256, "/classify", many),
            ("JSON, 256 digits", 256, "/classify", {"json": {"images": [base64.b64encode(f).decode() for f in files]}}),
            ("v2 binary tensor, 256 digits", 256, "/v2/models/mnist/infer", binary),
            ("v2 binary tensor, 256 digits, gzip", 256, "/v2/models/mnist/infer", packed),
            *(
                (f"{option}, {count}", count, f"/classify?{option}", request)
                for option in ("top=3", "explain=true", "epsilon=0", "flags=false", "epsilon=max")
                for count, request in ((1, one), (256, many))
            ),
            ("preview", 1, "/preview", one),
            ("12-megapixel JPEG", 1, "/classify", {"content": encoded(photo, "JPEG", quality=90)}),
            ("12-megapixel PNG", 1, "/classify", {"content": encoded(photo, compress_level=1)}),
            ("reconstruct 1", 1, "/reconstruct", {"json": {"measurements": [*vectors[0]], "operator": registered}}),
            ("reconstruct 256, as .npy", 256, f"/reconstruct?operator={registered}", {"content": table.getvalue()}),
        ]
        time_requests(server, cases)
        time_grpc(grpc_port, (pixels[:, None] / 255).astype(np.float32))
    with Redis(folder) as redis, Server(folder, "--redis", redis.url, "--cache-mib", 0) as server:
        time_requests(server, [("raw digit, statistics from Redis", 1, "/classify", one)])
    classifier = colorfast.Classifier()
    report("library, 256 digits", seconds(lambda: classifier.classify_many(files)), 256)
    report("colorfast --help", seconds(lambda: run("--help")))
    report("colorfast classify, 1 digit", seconds(lambda: run("classify", SEVEN)))
    report("colorfast classify, a folder", seconds(lambda: run("classify", workloads.digits())), len(small.files))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
