"""Slow, oversized and careless clients."""

import json
import select
from contextlib import ExitStack

import psutil
import pytest

from colorfast.service.http.connection import MAX_PIPELINED
from tests.service.rig import IMAGES, connect, head, resident_mib, response_on
from tests.support import Server, wait_until

MIB = 2**20
KEY = "X-API-Key: secret"
CHUNKED = f"POST /classify HTTP/1.1\r\nHost: localhost\r\n{KEY}\r\nTransfer-Encoding: chunked\r\n\r\n".encode()


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    arguments = "mnist", "--upload-mib", 8, "--timeout", 10
    with Server(tmp_path_factory.mktemp("tight"), *arguments, COLORFAST_API_KEYS="a:secret,b:other") as server:
        server.client.headers["x-api-key"] = "secret"
        yield server


def test_a_declared_oversize_is_refused_before_the_body_is_sent(tight):
    with connect(tight, head(10**12, KEY)) as connection:
        status, _, body = response_on(connection)
    assert (status, "8 MiB" in body["error"]) == (413, True)


def test_an_endless_chunked_upload_is_refused_and_not_kept(tight):
    before = resident_mib(tight)
    with connect(tight, CHUNKED) as connection:
        for _ in range(256):
            connection.sendall(b"100000\r\n" + bytes(MIB) + b"\r\n")
        assert response_on(connection)[0] == 413
        assert resident_mib(tight) < before + 48


def test_slow_uploads_share_their_keys_budget_and_spare_other_keys(tight, answers):
    before = resident_mib(tight)
    with ExitStack() as stack:
        slow = [stack.enter_context(connect(tight, head(4 * MIB, KEY) + bytes(3 * MIB))) for _ in range(50)]
        wait_until(lambda: len(select.select(slow, [], [], 0)[0]) >= 48)
        assert resident_mib(tight) < before + 48
        assert tight.post("/classify", content=IMAGES[0], headers={"x-api-key": "other"}).json() == answers[0]
        statuses = [response_on(connection)[0] for connection in select.select(slow, [], [], 0)[0]]
        assert statuses.count(429) >= 40
    # The budget comes back when the clients leave, so a body of nearly all of it is read and judged.
    wait_until(lambda: tight.post("/classify", content=bytes(7 * MIB)).status_code == 415)


def test_a_body_that_stops_gets_408_and_is_cut_off(tight):
    with connect(tight, head(1000, KEY, "X-Request-Timeout: 0.3") + b"x") as connection:
        assert response_on(connection)[0] == 408
        assert connection.recv(1) == b""


@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (b"GET / HTTP/1.1\r\nX: ", b"x" * 1000),
        (b"GET /", b"x" * 1000),
        (CHUNKED + b"1\r\nx\r\n0\r\n", b"X: " + b"x" * 1000 + b"\r\n"),
        (b"", b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n" * 2 * MAX_PIPELINED),
    ],
    ids=["header", "path", "trailers", "pipelined requests"],
)
def test_what_the_parser_would_keep_is_bounded(tight, start, filler):
    with connect(tight, start) as connection:
        connection.settimeout(8)
        with pytest.raises(ConnectionError):
            connection.sendall(filler * (32 * MIB // len(filler)))
    assert tight.get("/v2/health/live").status_code == 200


def test_silent_clients_and_those_that_never_read_are_cut_off(tight):
    vectors = {"measurements": [[0.5]] * 256, "operator": {"kind": "mask", "indices": [400]}}
    body = json.dumps(vectors).encode()
    with ExitStack() as stack:
        again = stack.enter_context(connect(tight, head(len(IMAGES[0]), KEY) + IMAGES[0]))
        assert response_on(again)[0] == 200
        again.sendall(b"POST /cla")
        starts = b"", b"POST /classify HTTP/1.1\r\nHo", (head(len(body), KEY, path="/reconstruct") + body) * 8
        connections = [again, *(stack.enter_context(connect(tight, start)) for start in starts)]
        ports = {connection.getsockname()[1] for connection in connections}

        def still_open():
            peers = (held.raddr for held in psutil.Process(tight.process.pid).net_connections())
            return ports & {peer.port for peer in peers if peer}

        wait_until(lambda: still_open() == ports)
        wait_until(lambda: not still_open())


@pytest.mark.parametrize("headers", [["a:"] * 9000, ["a: " + "x" * 1000] * 70], ids=["many", "long"])
def test_a_head_beyond_its_limits_is_told_them(tight, headers):
    with connect(tight, head(0, *headers)) as connection:
        status, _, body = response_on(connection)
    assert (status, "100 headers or 64 KiB" in body["error"]) == (431, True)


def test_a_head_at_the_limit_is_answered(tight, answers):
    with connect(tight, head(len(IMAGES[0]), KEY, *["a: " + "x" * 600] * 97) + IMAGES[0]) as connection:
        assert response_on(connection)[2] == answers[0]


@pytest.mark.parametrize("start", [b"\x16\x03\x01", b"CONNECT / HTTP/1.1\r\nHost: a\r\n\r\n", CHUNKED + b"zz\r\n"])
def test_what_is_not_a_request_gets_an_error_in_json(tight, start):
    with connect(tight, start) as connection:
        status, _, body = response_on(connection)
    assert (status, list(body)) == (400, ["error"])


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_of_h2c_is_declined_and_keeps_its_body(tight, answers, chunked):
    def offer(image, connection="Upgrade, HTTP2-Settings"):
        headers = KEY, f"Connection: {connection}", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"
        start = head(len(image), *headers)
        if chunked:
            start = start.replace(b"Content-Length: %d" % len(image), b"Transfer-Encoding: chunked")
        return start, b"%x\r\n%s\r\n0\r\n\r\n" % (len(image), image) if chunked else image

    with connect(tight, b"".join(offer(IMAGES[0]))) as connection:
        assert response_on(connection)[2] == answers[0]
        start, body = offer(IMAGES[50], "Upgrade, close")
        connection.sendall(start)
        assert tight.get("/v2/health/live").is_success  # By now the head has been read, without its body.
        connection.sendall(body)
        assert response_on(connection)[2] == answers[50]
        assert connection.recv(1) == b""
