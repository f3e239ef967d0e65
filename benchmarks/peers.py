"""The peers, serving an ONNX model undefended: `python -m benchmarks.peers --port PORT`.

Their workers are started afresh, so the settings travel in the variable PEER.
"""

import base64
import io
import json
import os
import sys
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image

from colorfast.images.preprocess import Preprocessing

SETTINGS = json.loads(os.environ["PEER"])
BATCHED = SETTINGS["batch"] > 1


class Model:
    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = SETTINGS["threads"]
        options.add_session_config_entry("session.intra_op.allow_spinning", str(SETTINGS["spin"]))
        self._session = onnxruntime.InferenceSession(SETTINGS["model"], options)
        self._input = self._session.get_inputs()[0].name
        self._preprocessing = Preprocessing(**SETTINGS["preprocessing"])

    def decode(self, data: bytes) -> np.ndarray:
        return self._preprocessing.from_picture(Image.open(io.BytesIO(data)))

    def predict(self, images: Any) -> Any:
        batch = np.divide(np.stack(images if BATCHED else [images]), 255, dtype=np.float32)
        answers = [{"class_id": best} for best in self._session.run(None, {self._input: batch})[0].argmax(1).tolist()]
        return answers if BATCHED else answers[0]


if SETTINGS["name"] == "LitServe":
    import litserve

    class Api(litserve.LitAPI):
        def setup(self, device: str) -> None:
            self.model = Model()

        def decode_request(self, request: dict[str, str]) -> np.ndarray:
            return self.model.decode(base64.b64decode(request["image"]))

        def batch(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
            return inputs

        def predict(self, images: Any) -> Any:
            return self.model.predict(images)

    def main() -> None:
        api = Api(SETTINGS["batch"], SETTINGS["wait_ms"] / 1000 * BATCHED, "/classify")
        server = litserve.LitServer(
            api, "cpu", workers_per_device=SETTINGS["workers"], timeout=False, fast_queue=SETTINGS["zmq"]
        )
        port = int(sys.argv[-1])
        server.run("127.0.0.1", port, num_api_servers=1, log_level="error", generate_client_file=False)

else:
    os.environ["MOSEC_TIMEOUT"] = "60000"  # It drops a request after 3 s by default.
    import mosec

    class Worker(mosec.Worker):
        def __init__(self) -> None:
            super().__init__()
            self.model = Model()

        def deserialize(self, data: bytes) -> np.ndarray:
            return self.model.decode(data)

        def forward(self, images: Any) -> Any:
            return self.model.predict(images)

    def main() -> None:
        server = mosec.Server()
        server.append_worker(Worker, SETTINGS["workers"], SETTINGS["batch"], SETTINGS["wait_ms"], route="/classify")
        server.run()


if __name__ == "__main__":
    main()
