"""Bodies that are small to send and would be costly to refuse."""

import gzip
import json
import zlib
from pathlib import Path

import pytest

from tests.service.rig import IMAGES, peak_mib

MANY = 200_000
FIELDS = json.dumps({f"f{number}": 0 for number in range(MANY)})[1:-1]
ITEMS = json.dumps([None] * MANY)
INFER = "/v2/models/mnist/infer"
TENSOR = {"name": "images", "shape": [1], "datatype": "BYTES", "data": ["AA"], "parameters": {"binary_data_size": 0}}
MASK = {"kind": "mask", "indices": [0]}


@pytest.mark.parametrize(
    ("route", "body", "limit"),
    [
        (INFER, f'{{"inputs": [{json.dumps(TENSOR)}], "outputs": {ITEMS}}}', "at most 32"),
        (INFER, f'{{"inputs": {ITEMS}}}', "at most 1"),
        (INFER, f'{{"inputs": [{{"name": "x", "datatype": "FP32", "shape": {ITEMS}}}]}}', "at most 4"),
        ("/reconstruct", f"{{{FIELDS}}}", "limit is 32"),
        ("/reconstruct", f'{{"measurements": [0], "operator": {{"kind": "mask", {FIELDS}}}}}', "limit is 32"),
        ("/operators", f'{{"kind": "mask", {FIELDS}}}', "limit is 32"),
        ("/classify", f'{{"image": "AA", {FIELDS}}}', "limit of 4,096"),
    ],
    ids=["outputs", "inputs", "shape", "options", "inner operator", "operator", "classify"],
)
def test_a_flood_of_bad_items_names_a_limit_and_takes_little_memory(server, route, body, limit):
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # Resets the peak.
    before = peak_mib(server)
    response = server.post(route, content=body)
    assert response.status_code in (400, 413)
    assert limit in response.json()["error"]
    assert peak_mib(server) < before + 80


def with_each_value_replaced(value):
    yield "HERE"
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for replaced in with_each_value_replaced(value[key]):
            (changed := value.copy())[key] = replaced
            yield changed


@pytest.mark.parametrize(
    ("route", "body"),
    [
        (INFER, {"id": "a", "inputs": [TENSOR], "outputs": [{"name": "label"}], "parameters": {"epsilon": 0}}),
        (INFER, {"inputs": [TENSOR | {"shape": [1, 1, 28, 28], "datatype": "FP32", "data": [0]}]}),
        ("/classify", {"image": "AA", "model": "mnist", "epsilon": 0}),
        ("/reconstruct", {"measurements": [0], "operator": MASK, "noise": 0}),
        ("/reconstruct", {"measurements": [0], "operator": {"kind": "registered", "id": "a"}}),
        ("/operators", {"kind": "matrix", "rows": [[1]]}),
        ("/operators", {"kind": "gaussian", "count": 1, "seed": 0}),
    ],
)
def test_deep_nesting_in_any_place_is_the_clients_error(server, route, body):
    nests = [
        opening * depth + "0" + closing * depth for opening, closing in ("[]", ('{"a":', "}")) for depth in (40, 1010)
    ]
    for changed in with_each_value_replaced(body):
        for nest in nests:
            assert server.post(route, content=json.dumps(changed).replace('"HERE"', nest)).is_client_error, changed


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_body_is_unpacked_whole_and_within_the_limit(server, answers, encoding, pack):
    def post(body):
        return server.post("/classify", content=body, headers={"content-encoding": encoding})

    packed, before = pack(IMAGES[0]), peak_mib(server)
    assert post(packed).json() == answers[0]
    assert [post(body).status_code for body in (packed[:-3], packed * 2, IMAGES[0], b"")] == [400] * 4
    bomb = post(pack(bytes(2**28), 1))
    assert bomb.status_code == 413 and "limit of 32 MiB" in bomb.text and peak_mib(server) < before + 100


def test_an_unknown_compression_is_refused(server):
    assert server.post("/classify", content=IMAGES[0], headers={"content-encoding": "br"}).status_code == 415
