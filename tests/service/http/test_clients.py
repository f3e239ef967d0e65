"""Other people's clients: Triton's, and one generated from the OpenAPI document."""

import sys

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.service.rig import IMAGES, metric, output_of


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def tensor(array, **options):
    described = triton.InferInput("images", list(array.shape), np_to_triton_dtype(array.dtype))
    return [described.set_data_from_numpy(array, **options)]


def test_triton_reads_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("mnist", "1")
    assert not client.is_model_ready("absent")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("mnist")["inputs"][0]["shape"] == [-1, 1, 28, 28]


@pytest.mark.parametrize("form", ["floats", "bytes of pixels", "files"])
def test_triton_infers_with_its_defaults(client, digits, answers, form):
    arrays = {
        "floats": digits[0],
        "bytes of pixels": np.rint(digits[0] * 255).astype(np.uint8),
        "files": np.array(IMAGES, object),
    }
    result = client.infer("mnist", tensor(arrays[form]))
    assert [label.decode() for label in result.as_numpy("label")] == [answer["label"] for answer in answers]
    for name in ("class_id", "defended", "certified_epsilon", "suspicious", "unfamiliar"):
        assert result.as_numpy(name).tolist() == [answer[name] for answer in answers]
        assert "data" not in result.get_output(name)


def test_triton_chooses_outputs_and_passes_parameters(client, digits, classifier):
    outputs = [triton.InferRequestedOutput("class_id", binary_data=False), triton.InferRequestedOutput("defended")]
    inputs = tensor(digits[0][::10], binary_data=False)
    result = client.infer("mnist", inputs, outputs=outputs, request_id="r1", parameters={"defended": False})
    expected = classifier.classify_many(digits[0][::10], defended=False)
    assert result.get_output("class_id")["data"] == [answer.class_id for answer in expected]
    assert result.as_numpy("defended").tolist() == [False] * 10
    assert (result.as_numpy("label"), result.get_response()["id"]) == (None, "r1")


def test_triton_shows_the_servers_error(client):
    with pytest.raises(InferenceServerException, match=r"the model takes \[-1, 1, 28, 28\]"):
        client.infer("mnist", tensor(np.zeros((1, 3, 8, 8), np.float32)))


def test_schemathesis_finds_no_server_error(server, tmp_path):
    answered = metric(server, "requests_total")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = "--checks", checks, "--max-examples", 20, "--seed", 0, "--suppress-health-check", "all"
    phases = "--phases", "examples,coverage,fuzzing"
    output_of(
        sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", *options, *phases, cwd=tmp_path
    )
    assert metric(server, "requests_total") > answered + 200
