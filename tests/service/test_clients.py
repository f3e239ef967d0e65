"""Other people's clients of the Open Inference Protocol, over REST and gRPC."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.service.rig import IMAGES, output_of
from tests.support import Server, free_port

GRPC_PORT = free_port()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("both"), "mnist", "--only", "classify", "--grpc-port", GRPC_PORT) as running:
        yield running


@pytest.fixture(params=[tritonclient.http, tritonclient.grpc], ids=["rest", "grpc"])
def triton(request):
    return request.param


@pytest.fixture
def client(server, triton):
    with triton.InferenceServerClient(f"127.0.0.1:{GRPC_PORT if triton is tritonclient.grpc else server.port}") as made:
        yield made


def tensor(triton, array, **options):
    described = triton.InferInput("images", list(array.shape), np_to_triton_dtype(array.dtype))
    return [described.set_data_from_numpy(array, **options)]


def test_triton_reads_health_metadata_and_configuration(client, triton):
    as_json = {"as_json": True} if triton is tritonclient.grpc else {}
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("mnist", "1")
    assert not client.is_model_ready("absent")
    assert "classification" in client.get_server_metadata(**as_json)["extensions"]
    metadata, config = client.get_model_metadata("mnist", **as_json), client.get_model_config("mnist", **as_json)
    config = config.get("config", config)
    assert list(map(int, metadata["inputs"][0]["shape"])) == [-1, 1, 28, 28] and metadata["platform"] == "onnx_onnxv1"
    assert list(map(int, config["input"][0]["dims"])) == [1, 28, 28] and config["max_batch_size"] == 256
    assert [output["name"] for output in config["output"]] == [output["name"] for output in metadata["outputs"]]


@pytest.mark.parametrize("form", ["floats", "bytes of pixels", "channels last", "files"])
def test_triton_infers_with_its_defaults(client, triton, digits, answers, form):
    arrays = {
        "floats": digits[0],
        "bytes of pixels": np.rint(digits[0] * 255).astype(np.uint8),
        "channels last": digits[0].transpose(0, 2, 3, 1),
        "files": np.array(IMAGES, object),
    }
    result = client.infer("mnist", tensor(triton, arrays[form]))
    assert [label.decode() for label in result.as_numpy("label")] == [answer["label"] for answer in answers]
    for name in ("class_id", "defended", "certified_epsilon", "suspicious", "unfamiliar"):
        assert result.as_numpy(name).tolist() == [answer[name] for answer in answers]


def test_triton_chooses_outputs_and_passes_parameters(client, triton, digits, classifier):
    outputs = [triton.InferRequestedOutput(name) for name in ("class_id", "defended")]
    inputs = tensor(triton, digits[0][::10])
    result = client.infer("mnist", inputs, outputs=outputs, request_id="r1", parameters={"defended": False})
    expected = classifier.classify_many(digits[0][::10], defended=False)
    assert result.as_numpy("class_id").tolist() == [answer.class_id for answer in expected]
    assert result.as_numpy("defended").tolist() == [False] * 10 and result.as_numpy("label") is None
    response = result.get_response()
    assert (response["id"] if triton is tritonclient.http else response.id) == "r1"


@pytest.mark.parametrize(("asked", "given"), [(3, 3), (5000, 10)])
def test_a_class_count_lists_scores_with_the_label_first(client, triton, digits, classifier, asked, given):
    outputs = [triton.InferRequestedOutput("label", class_count=asked), triton.InferRequestedOutput("top_class_id")]
    result = client.infer("mnist", tensor(triton, digits[0][::25]), outputs=outputs, parameters={"top": 2})
    for row, answer in zip(result.as_numpy("label"), classifier.classify_many(digits[0][::25], top=given), strict=True):
        scores, ids, labels = zip(*(entry.decode().split(":") for entry in row), strict=True)
        assert [*zip(map(int, ids), labels, strict=True)] == [(each["class_id"], each["label"]) for each in answer.top]
        assert list(map(float, scores)) == pytest.approx([each["score"] for each in answer.top], abs=1e-5)
    assert result.as_numpy("top_class_id").shape == (4, 2)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_triton_may_compress(client, triton, digits, answers, algorithm):
    option = "compression_algorithm" if triton is tritonclient.grpc else "request_compression_algorithm"
    result = client.infer("mnist", tensor(triton, digits[0]), **{option: algorithm})
    assert result.as_numpy("class_id").tolist() == [answer["class_id"] for answer in answers]


def test_triton_shows_the_servers_error(client, triton, digits):
    shared = triton.InferRequestedOutput("label")
    shared.set_shared_memory("region", 64)
    for images, outputs, cause in [
        (np.zeros((1, 3, 8, 8), np.float32), None, r"the model takes \[-1, 1, 28, 28\] or \[-1, 28, 28, 1\]"),
        (digits[0][:1], [triton.InferRequestedOutput("suspicious", class_count=2)], "ask that of the output label"),
        (digits[0][:1], [shared], "shares no memory"),
    ]:
        with pytest.raises(InferenceServerException, match=cause):
            client.infer("mnist", tensor(triton, images), outputs=outputs)


def test_rest_gives_json_or_binary_as_asked_and_takes_nulls(server, digits, answers):
    with tritonclient.http.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        outputs = [tritonclient.http.InferRequestedOutput(name, name == "label") for name in ("label", "class_id")]
        result = client.infer("mnist", tensor(tritonclient.http, digits[0][:1], binary_data=False), outputs=outputs)
    assert result.get_output("class_id")["data"] == [answers[0]["class_id"]]
    assert "data" not in result.get_output("label")
    image = {
        "name": "x",
        "shape": [1, 1, 28, 28],
        "datatype": "FP32",
        "data": digits[0][0].tolist(),
        "parameters": None,
    }
    for outputs in (None, [{"name": "label", "parameters": None}]):
        body = {"id": None, "parameters": None, "inputs": [image], "outputs": outputs}
        assert server.post("/v2/models/mnist/infer", json=body).json()["outputs"][0]["data"] == [answers[0]["label"]]
    assert server.get("/v2/").json() == server.get("/v2").json()


def test_kserve_infers_over_both(server, digits, answers, tmp_path):
    np.save(tmp_path / "digits.npy", digits[0][::10])
    python, script = Path(sys.prefix, "kserve/bin/python"), Path(__file__).with_name("kserve_client.py")
    assert python.exists(), "`make test` installs kserve there"
    found = json.loads(output_of(python, "-I", script, f"127.0.0.1:{GRPC_PORT}", server.url, tmp_path / "digits.npy"))
    assert found.pop("ready") == [True] * 3 and len(found) == 4
    assert all(classes == [answer["class_id"] for answer in answers[::10]] for classes in found.values())
