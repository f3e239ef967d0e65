"""Checks CUDA against the CPU and times the engine: `python -m benchmarks.gpu`. It exits with 1 if they disagree."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import faiss
import numpy as np
import onnx
import torch

from benchmarks import wct, workloads
from benchmarks.timing import seconds
from colorfast import Classifier
from colorfast.bundle.classifier_spec import ClassifierSpec, Layer, stage_file
from colorfast.bundle.draft import Draft
from colorfast.bundle.storage import Bundle, open_bundle
from colorfast.classifier import open_pipeline
from colorfast.defense.pipeline import Pipeline
from colorfast.models.device import select_runtime
from colorfast.models.feature_shape import FeatureShape
from colorfast.models.runtime import OnnxRuntime, Runtime
from colorfast.models.split import SplitModel
from colorfast.models.torch_runtime import TorchRuntime
from colorfast.reference_index.statistics import StatisticsFile, write_statistics


def sample_images() -> np.ndarray:
    """Digits, clean and under growing noise, so that many are near the edge of a certificate."""
    classifier = Classifier("mnist")
    clean = np.stack([classifier.preprocess(file) for file in workloads.quarter_width().files])
    noise = np.random.default_rng(0).uniform(-1, 1, clean.shape)
    return np.concatenate([(clean + size * noise).clip(0, 1) for size in (0, 0.05, 0.2)]).astype(np.float32)


def agrees(runtime: Runtime, images: np.ndarray) -> bool:
    """Certified answers must be equal. The rest may differ a little: neither front is in float32."""
    cpu, gpu = (open_pipeline(open_bundle("mnist"), each).defend(images, 0.3) for each in (OnnxRuntime(), runtime))
    either = cpu.certified | gpu.certified
    broken = int((cpu.class_ids != gpu.class_ids)[either].sum())
    labels, certificates = np.mean(cpu.class_ids == gpu.class_ids), np.mean(cpu.certified == gpu.certified)
    print(
        f"{len(images)} images, {either.sum()} certified: labels agree on {labels:.2%}, certificates on "
        f"{certificates:.2%}, certified labels differ on {broken}"
    )
    return bool(either.any() and not broken and min(labels, certificates) >= 0.995)


def full_width(folder: Path) -> Bundle:
    """The digit bundle with every filter four times over. It is only timed, so it skips the build and its tools."""
    small = open_bundle("mnist")
    draft, spec = Draft(folder / "full", {}), small.spec(ClassifierSpec)
    shutil.copytree(small.path, draft.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*int8*"))
    network = SplitModel(workloads.widened(workloads.whole_model(small), 4))
    (cut,) = network.find_cuts([])
    for number, stage in enumerate(network.split([cut])):
        onnx.save(stage, draft.folder / stage_file(number))
    rows = StatisticsFile(small).rows.repeat(4, 1)
    rows[:, cut.shape.channels :] /= 2**0.5
    write_statistics(draft.folder, rows, *rows.shape)
    return draft.seal("classifier", spec.model_copy(update={"layers": [Layer(name="13", shape=cut.shape)]}), {})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses the script")
    on_gpu = parser.parse_args().device == "cuda"
    runtime = select_runtime("cuda") if on_gpu else TorchRuntime("cpu")
    print(torch.cuda.get_device_name() if on_gpu else "CPU", "with PyTorch", torch.__version__)
    print("The front half runs in", "ONNX Runtime" if getattr(runtime, "has_provider", False) else "PyTorch")
    print("FAISS searches on the", "GPU" if on_gpu and faiss.get_num_gpus() else "CPU")
    images = sample_images()
    agreed = agrees(runtime, images)
    with tempfile.TemporaryDirectory() as folder:
        bundle = full_width(Path(folder))
        defense, bare = Pipeline(bundle, runtime), runtime.load(workloads.whole_model(bundle), "fast")
    for size in (1, 64, 1024, 4096) if on_gpu else (1,):
        batch = np.resize(images, (size, *images.shape[1:]))
        plain = size / seconds(lambda batch=batch: runtime.numpy(bare(batch)[0]))
        defended = size / seconds(lambda batch=batch: defense.defend(batch, 0.3))
        print(f"Batch {size}: bare {plain:,.0f} images a second, defended {defended:,.0f}, {defended / plain:.0%}")
    for shape, size in ((FeatureShape(512, 2, 2), 1024), (FeatureShape(512, 14, 14), 128)):
        print(wct.compare(runtime, shape, size if on_gpu else 8), flush=True)
    return int(not agreed)


if __name__ == "__main__":
    sys.exit(main())
