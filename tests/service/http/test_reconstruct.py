import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

from colorfast import Reconstructor
from colorfast.reconstruction import Gaussian, random_mask
from colorfast.reconstruction.patterns import typical_operator
from tests.reconstruction.support import scene
from tests.support import SEVEN, Server

IMAGE = np.asarray(Image.open(SEVEN).copy())[None] / 255
MASK = random_mask(784, 0.6, 1)
BODY = {"measurements": MASK.measure(IMAGE).tolist(), "operator": MASK.model_dump()}


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def test_the_answer_is_the_librarys_and_can_be_classified(server):
    answer = server.post("/reconstruct?classify=true", json=BODY).json()
    np.testing.assert_allclose(answer["pixels"], Reconstructor().reconstruct(**BODY).pixels, atol=1e-5)
    assert np.mean((answer["pixels"] - IMAGE.ravel()) ** 2) < 0.005
    assert (answer["shape"], answer["fits_prior"]) == ([1, 28, 28], True)
    assert answer["residual"] < 0.05
    assert (answer["classification"]["label"], answer["classification"]["defended"]) == ("7", True)


def test_many_vectors_with_a_registered_matrix_in_every_form(server):
    matrix = Gaussian(count=200, seed=3).matrix((1, 28, 28))
    vectors = np.stack([IMAGE.ravel(), IMAGE.T.ravel()]) @ matrix.T
    registered = server.post("/operators", content=npy(matrix)).json()
    expected = [answer.pixels for answer in Reconstructor().reconstruct(vectors, {"kind": "matrix", "rows": matrix})]
    for query, request in [
        ("", {"json": {"measurements": vectors.tolist(), "operator": registered}}),
        ("", {"json": {"measurements": vectors.tolist(), "operator": {"kind": "matrix", "rows": matrix.tolist()}}}),
        (f"operator={registered['id']}", {"content": npy(vectors)}),
        ("", {"files": {"measurements": npy(vectors), "operator": npy(matrix)}}),
    ]:
        results = server.post(f"/reconstruct?{query}", **request).json()["results"]
        np.testing.assert_allclose([result["pixels"] for result in results], expected, atol=1e-4)


@pytest.mark.parametrize("family", ["blocks", "hadamard"])
def test_a_photo_of_any_shape_comes_in_every_form(server, family):
    operator = typical_operator(family, shape := (3, 16, 32), 0.3, seed=0, block=5)
    measurements = operator.measure(scene(shape))
    expected = Reconstructor("photo").reconstruct(measurements, operator, shape=shape)
    body = {"measurements": measurements.tolist(), "operator": operator.model_dump(), "shape": shape}
    answer = server.post("/reconstruct?model=photo", json=body).json()
    np.testing.assert_allclose(answer["pixels"], expected.pixels, atol=1e-4)
    assert answer["shape"] == list(shape)
    registered = server.post("/operators", json=body["operator"]).json()
    path = f"/reconstruct?model=photo&shape=3,16,32&operator={registered['id']}"
    for vectors, leading in ((measurements, ()), ([measurements] * 2, (2,))):
        response = server.post(f"{path}&format=npy", content=npy(vectors))
        assert (images := np.load(io.BytesIO(response.content))).shape == (*leading, *shape)
        assert np.abs(images - expected.pixels.reshape(shape)).max() < 1e-4
        assert response.headers["x-fits-prior"] == "true"
    picture = Image.open(io.BytesIO(server.post(f"{path}&format=png", content=npy(measurements)).content))
    assert (picture.mode, picture.size) == ("RGB", (32, 16))


def test_a_generator_of_any_size_is_listed_without_a_shape(server):
    listed = [(each["name"], each["shape"]) for each in server.get("/models").json()["generators"]]
    assert listed == [("mnist", [1, 28, 28]), ("photo", None)]


def test_png_on_request(server):
    one = server.post("/reconstruct?format=png", json=BODY)
    assert (one.headers["content-type"], Image.open(io.BytesIO(one.content)).size) == ("image/png", (28, 28))
    many = server.post("/reconstruct?format=png", json=BODY | {"measurements": [BODY["measurements"]]})
    assert base64.b64decode(many.json()["results"][0]["png"]) == one.content


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ('{"measurements": [1], "operator": {"kind": "mask", "indices": [1, 2]}}', 400, "length mismatch"),
        ('{"measurements": [NaN], "operator": {"kind": "mask", "indices": [1]}}', 400, "NaN"),
        ('{"measurements": [1, 2], "operator": {"kind": "matrix", "rows": [[1], [1, 2]]}}', 400, "ragged"),
        ('{"measurements": [1], "operator": {"kind": "mask", "indices": [784]}}', 400, "784 is out of range"),
        ('{"measurements": [1], "operator": {"kind": "gaussian", "count": 999999, "seed": 0}}', 413, "too large"),
        ('{"measurements": [1], "operator": {"kind": "registered", "id": "../x"}}', 404, "/operators"),
        ('{"measurements": [1], "operator": {"kind": "mask", "indices": [1]}, "noise": -1}', 400, "noise"),
        ('{"measurements": 1, "operator": {"kind": "mask", "indices": [1]}}', 400, "list"),
        ('{"measurements": [1]}', 400, "operator"),
        *(
            (json.dumps({"measurements": [1], "operator": {"kind": "mask", "indices": [1]}} | more), status, message)
            for more, status, message in [
                ({"model": "photo"}, 400, "give the shape"),
                ({"shape": [1, 32, 32]}, 400, "photo takes any size"),
                ({"model": "photo", "shape": [32, 32, 3]}, 400, "start with the channels"),
                ({"model": "photo", "shape": [1, 4096, 2]}, 413, "2,048"),
                ({"model": "photo", "shape": [3, 2048, 2048]}, 413, "format=npy"),
                (
                    {"model": "photo", "shape": [3, 2048, 2048], "measurements": [[1], [1]]},
                    413,
                    "limit at this shape is 1",
                ),
                ({"format": "npy", "classify": True}, 400, "no room"),
            ]
        ),
    ],
)
def test_a_bad_request_is_told_why(server, body, status, message):
    response = server.post("/reconstruct", content=body)
    assert response.status_code == status
    assert message in response.json()["error"]


def test_the_sidecar_serves_reconstruction_alone(tmp_path):
    with Server(tmp_path, "--only", "reconstruct") as sidecar:
        assert sidecar.post("/reconstruct?classify=true", json=BODY).json()["classification"]["label"] == "7"
        assert sidecar.post("/classify", content=SEVEN.read_bytes()).status_code == 404


def test_a_column_is_one_vector(server):
    operator = {"kind": "mask", "indices": [400, 401]}
    answer = server.post("/reconstruct", json={"measurements": [[0.25], [0.75]], "operator": operator}).json()
    np.testing.assert_allclose(answer["pixels"][400:402], [0.25, 0.75], atol=1e-5)
