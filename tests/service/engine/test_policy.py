"""What the operator forbids is forbidden on every protocol."""

import base64
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from colorfast.service.engine.policy import Policy
from colorfast.service.http.schemas import Classification
from colorfast.service.settings import Settings
from tests.service.rig import IMAGES, MEASURED, metric, variant
from tests.support import SAMPLES, Server, encoded

CLOTHES = [file.read_bytes() for file in sorted(SAMPLES.glob("clothing/*/[0-4].png"))]
NOISE = [
    encoded(Image.fromarray(noise)) for noise in np.random.default_rng(0).integers(256, size=(20, 28, 28), dtype="u1")
]
MIXED = IMAGES[::5] + CLOTHES + NOISE
TEXTS = [base64.b64encode(image).decode() for image in MIXED]
INFER = {"inputs": [{"name": "images", "shape": [len(TEXTS)], "datatype": "BYTES", "data": TEXTS}]}
HOLDS = {
    "suspicious": lambda answer: answer.suspicious,
    "unfamiliar": lambda answer: answer.unfamiliar,
    "uncertified": lambda answer: not answer.certified_epsilon,
}


@pytest.fixture(scope="module")
def touchy(tmp_path_factory, classifier):
    """The digit bundle with its thresholds moved, so that each flag is raised for some of `MIXED` and not for all."""
    verdicts = classifier.pipeline.defend(np.stack([classifier.preprocess(image) for image in MIXED]))
    limits = {"suspicious_above": 0.01, "unfamiliar_above": float(verdicts.distance.mean()), "epsilon": 1e-4}
    limits["proven"] = [number % 2 == 1 for number in classifier.spec.classes]
    return variant(classifier, tmp_path_factory.mktemp("touchy") / "touchy", **limits)


def undefended_statuses(server, model):
    infer = f"/v2/models/{model}/infer"
    return {
        response.status_code
        for response in (
            server.post("/classify?defended=false", content=MIXED[0]),
            server.post("/classify?defended=0", content=MIXED[0]),
            server.post("/classify", json={"image": TEXTS[0], "defended": False}),
            server.post("/classify", files={"file": MIXED[0]}, data={"defended": "no"}),
            server.post(infer, json=INFER | {"parameters": {"defended": False}}),
            server.post(f"{infer}?defended=false", json=INFER),
            server.post(f"/v2/models/{model}/versions/1/infer?defended=false", json=INFER),
        )
    }


def test_undefended_answers_can_be_forbidden(tmp_path, server):
    assert undefended_statuses(server, "mnist") == {200}
    with Server(tmp_path, "mnist", "--no-allow-undefended") as strict:
        assert undefended_statuses(strict, "mnist") == {403}
        assert strict.post("/reconstruct?classify=true&defended=false", json=MEASURED).status_code == 400
        assert strict.post("/classify", content=MIXED[0]).json()["defended"]


@pytest.mark.parametrize("reason", HOLDS)
def test_labels_are_withheld_on_every_protocol(tmp_path, touchy, reason):
    blank = {"label": None, "class_id": None, "withheld": reason}

    def released(images):
        return [answer.to_dict() | (blank if HOLDS[reason](answer) else {}) for answer in touchy.classify_many(images)]

    expected = released(MIXED)
    withheld = [number for number, answer in enumerate(expected) if "withheld" in answer]
    assert 0 < len(withheld) < len(MIXED)
    with Server(tmp_path, touchy.bundle.path, "mnist", "--withhold", reason) as server:
        assert server.post("/classify", json={"images": TEXTS}).json()["results"] == expected
        assert metric(server, "answer_flags_total", flag="withheld") == len(withheld)
        image = MIXED[withheld[0]]
        assert server.post("/classify", content=image).json() == expected[withheld[0]]
        assert server.post("/classify", files={"file": image}).json().items() >= blank.items()

        outputs = {
            row["name"]: row["data"] for row in server.post("/v2/models/touchy/infer", json=INFER).json()["outputs"]
        }
        assert outputs["label"] == [answer["label"] or "" for answer in expected]
        assert outputs["class_id"] == [-1 if "withheld" in answer else answer["class_id"] for answer in expected]
        assert outputs["withheld"] == [answer.get("withheld", "") for answer in expected]

        body = {
            "measurements": [touchy.preprocess(MIXED[number]).ravel().tolist() for number in [0, *withheld[:8]]],
            "operator": {"kind": "mask", "indices": list(range(784))},
        }
        results = server.post("/reconstruct?classifier=touchy&format=png", json=body).json()["results"]
        classifications = [result["classification"] for result in results]
        assert classifications == released([base64.b64decode(result["png"]) for result in results])
        assert any("withheld" in answer for answer in classifications)

        # Neither the bare model nor a certificate for a tiny radius is a way round.
        assert undefended_statuses(server, "touchy") == {403}
        tiny = server.post("/classify?epsilon=1e-9", content=image)
        assert tiny.status_code == (403 if reason == "uncertified" else 200)


def test_withheld_names_the_flag_that_fired(classifier):
    policy, answer = Policy(Settings(withhold=["unfamiliar"])), classifier.classify(IMAGES[0])
    for far, outside, reason in [
        (False, True, "outside_references"),
        (True, False, "unfamiliar"),
        (True, True, "unfamiliar"),
        (False, False, None),
    ]:
        released = policy.released(replace(answer, unfamiliar=far, outside_references=outside), classifier)
        assert (released.get("withheld"), released["label"]) == (reason, None if reason else answer.label)
        assert Classification(**released).withheld == reason
