import copy
import json
import re
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from colorfast.audit.options import AuditOptions
from colorfast.audit.report import destination, render
from colorfast.audit.run import audit, failures
from colorfast.audit.sections import ClassifierAudit
from colorfast.bundle.storage import open_bundle
from colorfast.cli import app
from colorfast.defense import pipeline as defense
from colorfast.errors import InvalidInputError
from colorfast.models.operators.table import OPERATORS
from tests.support import DIGITS

BRIEF = {"samples": 40, "attacked": 10, "steps": 5, "queries": 10, "rivals": 1}


def command(bundle, images, *more):
    effort = [f"--{name}={value}" for name, value in BRIEF.items()]
    return CliRunner().invoke(app, ["audit", str(bundle), f"--images={images}", *effort, *more], catch_exceptions=False)


@pytest.fixture(scope="module")
def result():
    return audit("mnist", DIGITS, **BRIEF, features=True, foreign=DIGITS)


def test_the_figures_agree_with_each_other(result):
    summary, attacked, classes = result["summary"], result["attacked"], result["classes"]
    assert (summary["images"], summary["attacked_images"], summary["not_run"]) == (40, 10, [])
    assert 0 < attacked["certified"] <= summary["worst_case"] <= result["transfer"]["worst_case"] <= attacked["clean"]
    assert 0 < summary["worst_case_lower_bound"] < summary["worst_case"]
    assert summary["certified"] <= result["guide_alone"]["certified"]
    assert sum(row["images"] * (row["clean"] or 0) for row in classes) / 40 == pytest.approx(summary["clean"], abs=0.01)
    assert result["flags"]["foreign"]["images"] == sum(row["images"] for row in result["calibration"]["bins"]) == 40
    assert result["gate"]["passed"] and summary["calibration_error"] < 10
    assert all(row["images"] and not row["gradients_not_finite"] for row in result["adaptive"])


def test_the_attack_at_each_radius_is_harmless_when_small_and_fatal_when_large(result):
    found = {point["epsilon"]: point["this_radius_alone"] for point in result["radii"]["points"]}
    assert found[0] == found[0.075] > 0 == found[0.5] == found[1]


def test_ordinary_changes_and_the_cost_of_withholding_are_shown(result):
    unchanged, shifted, *_ = rows = result["changes"]["rows"]
    assert len(rows) == 6 and unchanged["defended"] == result["summary"]["clean"]
    assert shifted["defended"] < min(unchanged["defended"], shifted["undefended"])
    withheld, summary = result["flags"]["withheld"], result["summary"]
    assert withheld["uncertified"] == 100 - summary["certified"] - summary["certified_but_wrong"] * 100 / 40
    assert "--withhold unfamiliar would refuse" in render(result) and "Shifted by 3 pixels" in render(result)


def test_a_transfer_bundle_leads_with_the_transferred_attacks(pixels_bundle):
    found = audit(pixels_bundle, DIGITS, **BRIEF, through_model=6)
    assert next(iter(found["summary"].items())) == ("transferred", found["transfer"]["worst_case"])
    assert (found["summary"]["transferred_images"], found["summary"]["attacked_images"]) == (6, 10)
    assert render(found).index("Under transferred attacks") < render(found).index("Worst case")


def test_undefended_figures_come_from_the_graph_that_is_served_undefended(guided):
    served = guided.on(guided.runtime)
    served.one_front, front = False, served.front
    served.front = lambda images: [0 * front(images)[0]]
    found = ClassifierAudit(served, DIGITS, AuditOptions(**BRIEF)).run()
    assert found["summary"]["undefended"] > 90
    assert found["radii"]["points"][1]["undefended"] > 50


def test_refinement_restores_the_deepest_layers_neighbours(result):
    *shallow, deepest = result["features"]["neighbours"]
    assert [row["layer"] for row in (*shallow, deepest)] == [4, 7, 10, 13]
    assert all(row["refined"] == row["adversarial"] for row in shallow)
    assert deepest["refined"] >= deepest["adversarial"] + 50


def test_the_page_is_self_contained_and_shows_class_names_as_text(result):
    hostile = copy.deepcopy(result)
    hostile["classes"][0]["label"] = "<script>$\\frac{$ 猫"
    page = render(hostile)
    assert "&lt;script&gt;$\\frac{$ 猫" in page and "<script" not in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert page.index("Threat model") < page.index("Worst case")


def test_the_gate_reads_the_lower_bound(result):
    bound = result["summary"]["worst_case_lower_bound"]
    assert failures(result, bound, bound) == []
    assert len(failures(result, min_worst_case=bound + 0.01)) == 1
    assert len(failures(result, min_transferred=result["transfer"]["worst_case"])) == 1


def test_a_failed_gate_exits_with_3_and_still_writes_beside_the_bundle(tmp_path):
    bundle = open_bundle(shutil.copytree(open_bundle("mnist").path, tmp_path / "digits"))
    outcome = command(bundle.path, DIGITS, "--min-worst-case=99")
    assert outcome.exit_code == 3 and "under the required 99%" in outcome.stderr
    text = bundle.audit_path.read_text()
    assert json.loads(text)["bundle"] == bundle.digest
    assert (json.loads(text)["gate"]["passed"], json.loads(text)["gate"]["min_worst_case"]) == (False, 99)
    assert "The gate failed" in (tmp_path / "digits.audit.html").read_text()
    assert str(tmp_path) not in text and str(DIGITS) not in text
    assert bundle.digest in (tmp_path / "digits.audit.html").read_text()


def test_an_unsound_certificate_is_caught_and_shown_first(tmp_path, monkeypatch):
    monkeypatch.setattr(defense, "stays_ahead", lambda rises, *_: np.ones(len(rises), bool))
    monkeypatch.chdir(tmp_path)
    outcome = command("mnist", DIGITS, "--epsilon=1/2")
    assert outcome.exit_code == 3 and "certified answers" in outcome.stderr
    assert json.loads((tmp_path / "mnist.audit.json").read_text())["summary"]["broken_certificates"] >= 4
    page = (tmp_path / "mnist.audit.html").read_text()
    assert page.index("Broken certificates") < page.index("Threat model")


def test_attacks_that_cannot_run_are_named_and_do_not_help_the_gate(monkeypatch):
    monkeypatch.delitem(OPERATORS, "Conv")
    result = audit("mnist", DIGITS, **BRIEF | {"queries": 1}, epsilon=0.32, features=True)
    assert result["summary"]["attacks"] == ["Square"]
    assert "Conv" in result["not_run"]["APGD-T"]
    assert "PGD on the key: PyTorch cannot run the operator Conv" in render(result)
    assert result["summary"]["worst_case_lower_bound"] > 20
    assert "could not run" in failures(result, min_worst_case=20)[0]
    assert "could not run" in failures(result, min_transferred=0)[0]


def test_a_generator_is_audited_too(tmp_path):
    arguments = ["audit", "mnist", "--generator", f"--images={DIGITS}", "--samples=2", f"--out={tmp_path}"]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    result = json.loads((tmp_path / "mnist.generator.audit.json").read_text())
    assert result["bundle"] == open_bundle("mnist", "generator").digest
    assert f"{result['summary']['attacked_psnr_db']:.1f} dB" in (tmp_path / "mnist.generator.audit.html").read_text()
    with pytest.raises(InvalidInputError, match="for classifiers"):
        CliRunner().invoke(app, [*arguments, "--min-worst-case=1"], catch_exceptions=False)
    with pytest.raises(InvalidInputError, match="--steps is for classifiers"):
        audit(open_bundle("mnist", "generator"), DIGITS, steps=3)


@pytest.mark.parametrize("options", [{"epsilon": 0}, {"epsilon": float("nan")}, {"attacked": 0}, {"stepz": 3}])
def test_a_bad_option_is_named(options):
    with pytest.raises(InvalidInputError, match=min(options)):
        audit("mnist", DIGITS, **options)


def test_a_bad_destination_is_refused(tmp_path):
    bundle = open_bundle("mnist")
    for out, problem in (
        (tmp_path / "report.html", "end in .json"),
        (tmp_path / "missing" / "report.json", "not a folder"),
        (bundle.path / "manifest.json", "inside the bundle"),
    ):
        with pytest.raises(InvalidInputError, match=problem):
            destination(bundle, out)
