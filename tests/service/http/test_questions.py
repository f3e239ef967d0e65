"""`top`, `explain`, `epsilon=max` and `flags=false`, over HTTP and the Open Inference Protocol."""

import base64
import json

import numpy as np
import pytest
import tritonclient.http as triton

from colorfast.service.http.schemas import Classification
from tests.service.rig import IMAGES, metric
from tests.support import SAMPLES, Server

TEXT = base64.b64encode(IMAGES[0]).decode()
INFER = {"inputs": [{"name": "images", "shape": [1], "datatype": "BYTES", "data": [TEXT]}]}
ATTACKED = (SAMPLES / "digits-attacked/7/0.png").read_bytes()


def asked_every_way(server, **options):
    words = {name: str(value).lower() for name, value in options.items()}
    return [
        server.post("/classify", params=words, content=IMAGES[0]),
        server.post("/classify", json={"image": TEXT} | options),
        server.post("/classify", files={"file": IMAGES[0]}, data=words),
        server.post("/v2/models/mnist/infer", json=INFER | {"parameters": options}),
        server.post("/v2/models/mnist/infer", params=words, json=INFER),
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"top": 3, "explain": True, "epsilon": "max"},
        {"epsilon": "8/255", "flags": False},
        {"top": 2, "defended": False},
    ],
)
def test_the_server_answers_as_the_library_does(server, classifier, options):
    expected = classifier.classify(IMAGES[0], **options).to_dict()
    for response in asked_every_way(server, **options)[:3]:
        assert expected.items() <= response.json().items()
        Classification(**response.json())


def test_options_that_clash_between_the_query_and_the_body_are_refused(server):
    assert server.post("/classify?explain=true", json={"image": TEXT, "defended": False}).status_code == 400


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_tritons_client_gets_scores_and_explanations(server, classifier, digits):
    images, options = digits[0][::25], {"top": 3, "explain": True, "epsilon": "max"}
    tensor = triton.InferInput("images", list(images.shape), "FP32").set_data_from_numpy(images)
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        result = client.infer("mnist", [tensor], parameters=options)
    expected = classifier.classify_many(images, **options)
    for field in ("score", "class_id"):
        np.testing.assert_allclose(result.as_numpy(f"top_{field}"), [[e[field] for e in each.top] for each in expected])
    assert result.as_numpy("top_label")[:, 0].tolist() == [each.label.encode() for each in expected]
    assert list(map(json.loads, result.as_numpy("explanation"))) == [each.explanation for each in expected]
    assert result.as_numpy("certified_epsilon").tolist() == [each.certified_epsilon for each in expected]


def test_only_answers_with_flags_are_counted_as_such(server):
    def counted(**more):
        before = metric(server, "answers_with_flags_total", model="mnist")
        assert server.post("/v2/models/mnist/infer", json=INFER | more).status_code == 200
        return metric(server, "answers_with_flags_total", model="mnist") - before

    assert counted() == counted(outputs=[{"name": "unfamiliar"}]) == 1
    assert counted(outputs=[{"name": "label"}]) == counted(parameters={"flags": False}) == 0


@pytest.mark.parametrize("option", ["--require-flags", "--withhold=suspicious"])
def test_a_strict_server_neither_explains_nor_skips(tmp_path, option):
    with Server(tmp_path, "mnist", "--only=classify", "--no-allow-undefended", option) as strict:
        for options, status in (({"explain": True}, 403), ({"flags": False}, 403), ({"top": 2}, 200)):
            assert {response.status_code for response in asked_every_way(strict, **options)} == {status}
        before = metric(strict, "answers_with_flags_total")
        assert strict.post("/v2/models/mnist/infer", json=INFER | {"outputs": [{"name": "label"}]}).status_code == 200
        assert metric(strict, "answers_with_flags_total") == before + 1


def test_a_withheld_answer_has_no_scores_and_a_small_radius_is_no_certificate(tmp_path):
    with Server(tmp_path, "mnist", "--only=classify", "--withhold=uncertified") as strict:
        answer = strict.post("/classify?top=3&epsilon=max", content=ATTACKED).json()
        assert (answer["withheld"], answer["label"], answer["top"]) == ("uncertified", None, None)
        assert answer["certified_epsilon"] < 0.3
        tensor = INFER["inputs"][0] | {"data": [base64.b64encode(ATTACKED).decode()]}
        outputs = strict.post("/v2/models/mnist/infer?top=2", json={"inputs": [tensor]}).json()["outputs"]
        assert [output["data"] for output in outputs[-3:]] == [["", ""], [-1, -1], [0, 0]]
