"""Whitening and colouring against the textbook form in PyTorch: `python -m benchmarks.wct`"""

import numpy as np
import torch

from benchmarks.timing import seconds
from colorfast.defense.whitening import statistics_of, wct_graph
from colorfast.models.feature_shape import FeatureShape
from colorfast.models.runtime import OnnxRuntime, Runtime


def covariance_power(features: torch.Tensor, power: float) -> torch.Tensor:
    centred = features - features.mean(2, keepdim=True)
    values, vectors = torch.linalg.eigh(centred @ centred.mT / (features.shape[2] - 1))
    scales = torch.where(values > 1e-5 * values[:, -1:], values.clamp(min=1e-30) ** power, 0)
    return vectors * scales[:, None] @ vectors.mT


def compare(runtime: Runtime, shape: FeatureShape, batch: int) -> str:
    """Both sides get the references' statistics ready made, so the textbook pays for one `eigh` an image, not two."""
    rng = np.random.default_rng(0)
    content, reference = np.maximum(rng.standard_normal((2, batch, shape.channels, shape.height, shape.width), "f"), 0)
    # The textbook is too slow for a whole batch, and gains nothing from one.
    x, y = (torch.tensor(part[:8], device=runtime.device).flatten(2) for part in (content, reference))
    colour, mean = covariance_power(y, 0.5), y.mean(2, keepdim=True)
    program, inputs = runtime.load(wct_graph(shape)), (runtime.put(content), runtime.put(statistics_of(reference)))

    def textbook() -> torch.Tensor:
        return colour @ (covariance_power(x, -0.5) @ (x - x.mean(2, keepdim=True))) + mean

    np.testing.assert_allclose(runtime.numpy(program(*inputs)[0])[:8].reshape(x.shape), textbook().cpu(), atol=0.01)
    # Reading one value waits for a GPU to finish.
    theirs = seconds(lambda: textbook()[0, 0, 0].item()) / len(x)
    ours = seconds(lambda: program(*inputs)[0][0, 0, 0, 0].item()) / batch
    return (
        f"WCT {shape.channels} x {shape.positions}, batch {batch}: textbook {theirs * 1e3:.2f} ms an image, "
        f"colorfast {ours * 1e3:.4f} ms, {theirs / ours:,.1f}x"
    )


def main() -> None:
    # As in the server, a small image's graphs get one thread and a photo's get all. The textbook always gets all.
    print(compare(OnnxRuntime(1), FeatureShape(512, 2, 2), 32), flush=True)
    print(compare(OnnxRuntime(), FeatureShape(512, 14, 14), 8), flush=True)


if __name__ == "__main__":
    main()
