import json

from colorfast.reconstruction.audit.run import audit_generator


def test_the_audit_finds_that_attacks_do_harm(trained, images):
    report = json.loads(json.dumps(audit_generator(trained, images, 4, "cpu"), allow_nan=False))
    assert (report["bundle"], report["samples"]) == (trained.digest, 4)
    assert all(isinstance(value, float) for value in report["summary"].values())
    for row in report["latent_attack"]:
        assert row["fitting_loss"] < row["risk_random"] < row["risk_closed_form"] <= row["risk_pgd"] + 1e-6
    clean = {row["operator"]: row for row in report["reconstruction"] if not row["noise"]}
    for row in report["measurement_attack"]:
        assert all(row[method] < clean[row["operator"]][method] for method in ("linear", "refined"))
