import base64
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from colorfast.errors import ColorfastError
from colorfast.service.base64_files import base64_file
from colorfast.service.http import parsing
from colorfast.service.http.schemas import EXAMPLE_IMAGE, Classification
from tests.support import DIGITS, SEVEN, encoded

PNG = SEVEN.read_bytes()
TEXT = base64.b64encode(PNG).decode()


@pytest.mark.parametrize(
    "request_",
    [
        {"content": PNG},
        {"content": PNG, "headers": {"content-type": "application/x-www-form-urlencoded"}},
        {"files": {"anything": (None, PNG)}},
        {"json": {"image": TEXT}},
        {"json": {"image": f"data:image/png;base64,{TEXT}"}},
        {"json": {"image": base64.urlsafe_b64encode(PNG).decode().rstrip("=")}},
        {"json": {"image": base64.encodebytes(PNG).decode()}},
        {"content": f'\ufeff {{"image": "{TEXT}"}}'.encode()},
    ],
)
def test_every_way_to_send_an_image_gives_the_librarys_answer(server, classifier, request_):
    answer = server.post("/classify", **request_).json()
    assert answer.pop("filename", None) is None
    assert answer == classifier.classify(PNG).to_dict()
    assert Classification(**answer).label == "7"


def test_a_large_upload_and_the_documented_example(server):
    large = encoded(Image.open(SEVEN).resize((3000, 3000)), "JPEG")
    assert server.post("/classify", content=large).json()["label"] == "7"
    assert server.post("/classify", json={"image": EXAMPLE_IMAGE}).json()["label"] == "7"


def test_options_in_the_query_or_the_body(server):
    def ask(query="", **request):
        return server.post(f"/classify?{query}", **request or {"content": PNG}).json()

    assert ask("epsilon=0.1")["certified_epsilon"] == 0.1
    assert ask("model=fashion-mnist")["model"] == "fashion-mnist"
    for answer in (
        ask("defended=false"),
        ask(json={"image": TEXT, "defended": False}),
        ask(files={"file": PNG}, data={"defended": "false"}),
    ):
        assert (answer["defended"], answer["certified_epsilon"], answer["suspicious"]) == (False, 0, None)
    assert "another in the body" in ask("defended=true", json={"image": TEXT, "defended": False})["error"]


def test_one_bad_item_affects_no_other(server):
    files = [
        ("file", (name, data)) for name, data in (("a.png", PNG), ("<b>.png", b"text"), ("é.png", PNG[:99]), ("d", PNG))
    ]
    results = server.post("/classify", files=files).json()["results"]
    assert [(item["filename"], item.get("label") or item["status"]) for item in results] == [
        ("a.png", "7"),
        ("<b>.png", 415),
        ("é.png", 400),
        ("d", "7"),
    ]
    results = server.post("/classify", json={"images": ["!", TEXT, 5]}).json()["results"]
    assert [item.get("label") or item["status"] for item in results] == [400, "7", 400]


@pytest.mark.parametrize(
    ("query", "request_", "status", "message"),
    [
        ("", {"content": b""}, 400, "empty"),
        ("", {"content": b"<html></html>"}, 415, "not an image"),
        ("", {"json": {"picture": TEXT}}, 400, '"image"'),
        ("", {"json": {"images": []}}, 400, "no image"),
        ("", {"json": {"images": [TEXT] * 257}}, 413, "256"),
        ("", {"json": [TEXT]}, 400, "object"),
        ("", {"content": b"{"}, 400, "not valid JSON"),
        ("", {"content": PNG, "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
        (
            "",
            {"content": b"--x\r\n\r\ncut", "headers": {"content-type": "multipart/form-data; boundary=x"}},
            400,
            "cut off",
        ),
        ("model=other", {"content": PNG}, 404, "mnist, fashion-mnist"),
        ("defended=maybe", {"content": PNG}, 400, "defended"),
        ("defended=true&defended=false", {"content": PNG}, 400, "two values"),
        ("epsilon=nan", {"content": PNG}, 400, "epsilon"),
        ("epsilon=8", {"content": PNG}, 400, "epsilon"),
        ("epsilom=0.1", {"content": PNG}, 400, "epsilom"),
    ],
)
def test_a_bad_request_is_told_why(server, query, request_, status, message):
    response = server.post(f"/classify?{query}", **request_)
    assert response.status_code == status
    assert message in response.json()["error"]


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    with socket.create_connection(("127.0.0.1", server.port), 30) as connection:
        connection.sendall(b"POST /classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: 40000000\r\n\r\n")
        assert connection.recv(64).startswith(b"HTTP/1.1 413")


def test_concurrent_callers_get_their_own_answers_beside_ones_who_vanish(server, classifier):
    def ask(number, file):
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            head = b"POST /classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(PNG)
            connection.sendall(head + PNG[: None if number % 2 else 50])
        return server.post("/classify", params=options(number), content=file.read_bytes()).json()

    def options(number):
        return {"defended": number % 5 > 0, "epsilon": number % 7 / 10}

    files = sorted(DIGITS.glob("*/*.png"))
    with ThreadPoolExecutor(24) as pool:
        answers = list(pool.map(ask, range(len(files)), files))
    assert answers == [classifier.classify(file, **options(number)).to_dict() for number, file in enumerate(files)]


def test_models_and_documentation(server):
    listed = server.get("/models").json()
    assert [model["name"] for model in listed["classifiers"]] == ["mnist", "fashion-mnist"]
    assert all(model["audit"]["worst_case"] > 70 for model in listed["classifiers"])
    assert server.get("/docs").status_code == 200
    assert {"/classify", "/reconstruct"} <= server.get("/openapi.json").json()["paths"].keys()
    assert "/docs" in server.get("/classify").json()["error"]


@given(st.binary(max_size=60))
def test_base64_round_trips_with_or_without_padding(data):
    for text in (base64.b64encode(data).decode(), base64.urlsafe_b64encode(data).decode().rstrip("=")):
        assert base64_file(text) == data


@given(st.lists(st.binary(max_size=30), min_size=1, max_size=3), st.integers(0, 300), st.binary(max_size=3))
def test_multipart_round_trips_and_damage_is_a_refusal(contents, position, noise):
    head = b'--edge\r\nContent-Disposition: form-data; name="f"; filename="n"\r\n\r\n'
    body = b"".join(head + content + b"\r\n" for content in contents) + b"--edge--\r\n"
    content_type = "multipart/form-data; boundary=edge"
    assert [part.data for part in parsing.read_multipart(body, content_type, 3)] == contents
    try:
        parsing.read_multipart(body[:position] + noise + body[position + 1 :], content_type, 3)
    except ColorfastError as error:
        assert error.status == 400
