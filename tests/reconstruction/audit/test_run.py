import json

from colorfast.arrays import to_picture, to_pixels
from colorfast.bundle.storage import open_bundle
from colorfast.reconstruction.audit import run
from colorfast.reconstruction.audit.run import audit_generator
from tests.reconstruction.support import scene


def test_the_audit_finds_that_attacks_do_harm(trained, images):
    report = json.loads(json.dumps(audit_generator(trained, images, 4, "cpu"), allow_nan=False))
    assert (report["bundle"], report["samples"]) == (trained.digest, 4)
    assert all(isinstance(value, float) for value in report["summary"].values())
    for row in report["latent_attack"]:
        assert row["fitting_loss"] < row["risk_random"] < row["risk_closed_form"] <= row["risk_pgd"] + 1e-6
    clean = {row["operator"]: row for row in report["reconstruction"] if not row["noise"]}
    for row in report["measurement_attack"]:
        assert all(row[method] < clean[row["operator"]][method] for method in ("linear", "refined"))


def test_a_bundle_of_any_size_is_audited_on_crops(tmp_path, monkeypatch):
    for seed in range(4):
        to_picture(to_pixels(scene((3, 80, 90), seed))).save(tmp_path / f"{seed}.png")
    monkeypatch.setattr(run, "ATTACK_STEPS", 2)
    monkeypatch.setattr(run, "PRIOR_CROPS", 1000)
    report = audit_generator(open_bundle("photo", "generator"), tmp_path, 2, "cpu")
    assert report["summary"]["mean_gain_db"] > 1
    assert report["summary"]["fitting_loss"] < report["summary"]["risk_pgd"]
    clean = {row["operator"]: row["refined"] for row in report["reconstruction"] if not row["noise"]}
    assert all(row["refined"] < clean[row["operator"]] for row in report["measurement_attack"][:2])
