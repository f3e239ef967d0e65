"""Training and auditing generators, briefly."""

import pytest

from colorfast.arrays import to_picture, to_pixels
from colorfast.audit.run import audit
from colorfast.bundle.storage import open_bundle
from colorfast.cli.train_generator import generator
from colorfast.reconstruction.audit import run
from colorfast.reconstruction.training.grid_refiner import PLANES
from tests.reconstruction.support import blobs, scene
from tests.support import invoke

KINDS = {
    "one size": (blobs(200, 0), "--epochs 4 --hardening-epochs 4 --refiner-steps 6 --hardening regularisers"),
    "any size": ([scene((3, 72, 72), seed) for seed in range(4)], "--epochs 1 --hardening-epochs 1 --refiner-steps 2"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_generator_is_trained_and_audited(gpu, kind, tmp_path, monkeypatch):
    images, options = KINDS[kind]
    if gpu == "double":  # It computes on the CPU, where a GPU's batch takes minutes.
        monkeypatch.setitem(PLANES, "cuda", 2)
    (folder := tmp_path / "images").mkdir()
    for number, image in enumerate(images):
        to_picture(to_pixels(image)).save(folder / f"{number}.png")
    invoke(generator, "--images", folder, "--out", tmp_path / "out", "--lambda", 1, *options.split())
    bundle = open_bundle(tmp_path / "out")
    assert bundle.manifest.recipe["device"] == "cuda"
    monkeypatch.setattr(run, "ATTACK_STEPS", 2)
    monkeypatch.setattr(run, "PRIOR_CROPS", 100)
    summary = audit(bundle, folder, samples=2, device="cuda")["summary"]
    assert summary["fitting_loss"] < summary["risk_pgd"]
