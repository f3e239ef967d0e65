"""Safe defaults, API keys, and what the logs hold."""

import base64
import re
from contextlib import ExitStack

import psutil
import pytest

from colorfast.service.settings import Settings
from tests.service.rig import (
    IMAGES,
    MEASURED,
    Redis,
    Traffic,
    connect,
    limited,
    log_lines,
    metric,
    repeating,
    response_on,
)
from tests.support import Server, run, wait_until

PUBLIC = {"/v2/health/live", "/v2/health/ready", "/metrics"}
KEYS = "# Two teams.\nweb:web-secret-1\nbatch:batch-secret\n"


@pytest.fixture(scope="module")
def keys_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / "keys"
    path.write_text(KEYS)
    return path


@pytest.fixture(scope="module")
def locked(keys_file):
    with Server(keys_file.parent, "mnist", "--api-keys-file", keys_file) as server:
        yield server


def status_with(server, secret):
    return server.post(
        "/classify", content=IMAGES[0], headers={"authorization": f"Bearer {secret}".strip()}
    ).status_code


def test_it_listens_on_loopback_alone(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert [held.laddr for held in sockets if held.status == psutil.CONN_LISTEN] == [("127.0.0.1", server.port)]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_another_address_needs_a_key(host):
    result = run("serve", "--host", host)
    assert (result.returncode, "needs an API key" in result.stderr) == (1, True)


@pytest.mark.parametrize("waiver", [{"api_keys": "a:b"}, {"api_keys_file": "keys"}, {"allow_anonymous": True}])
def test_a_key_or_an_opt_out_allows_another_address(waiver):
    assert Settings(host="0.0.0.0", **waiver).host == "0.0.0.0"


@pytest.mark.parametrize(
    "variables",
    [
        {"COLORFAST_API_KEYS": "hunter2"},
        {"COLORFAST_API_KEYS": "a:hunter2,b:hunter2"},
        {"COLORFAST_REDIS": "http://:hunter2@127.0.0.1"},
        {"COLORFAST_REDIS": "redis://:hunter2/x@127.0.0.1"},
    ],
)
def test_a_bad_secret_stops_the_start_without_being_shown(variables):
    result = run("serve", "mnist", "--port", 0, **variables)
    assert (result.returncode, result.stderr.splitlines()[-1][:6]) == (1, "Error:")
    assert "hunter2" not in result.stdout + result.stderr


def test_every_route_but_the_probes_needs_a_key(locked):
    paths = locked.get("/openapi.json").json()["paths"]
    assert {"/classify", "/reconstruct", "/v2/models/{name}/infer", *PUBLIC} < set(paths)
    for path, methods in paths.items():
        for method in methods:
            for headers in ({}, {"x-api-key": "web"}, {"authorization": "Basic web-secret-1"}):
                response = locked.client.request(method, re.sub(r"{\w+}", "mnist", path), headers=headers)
                assert response.status_code == (200 if path in PUBLIC else 401), path
    assert locked.get("/models").headers["www-authenticate"] == "Bearer"


def test_a_key_is_rotated_with_no_failed_request(locked, keys_file, answers):
    bystander = Traffic(locked, answers, headers={"x-api-key": "batch-secret"})
    with repeating(bystander.send):
        assert status_with(locked, "web-secret-2") == 401
        keys_file.write_text(KEYS + "web:web-secret-2\n")
        wait_until(lambda: status_with(locked, "web-secret-2") == 200)
        assert status_with(locked, "web-secret-1") == 200
        keys_file.write_text(KEYS.replace("secret-1", "secret-2"))
        wait_until(lambda: status_with(locked, "web-secret-1") == 401)
        assert status_with(locked, "web-secret-2") == 200
    assert set(bystander.statuses) == {200}


@pytest.mark.parametrize("text", ["", "a-secret-with-no-name"])
def test_a_bad_keys_file_neither_opens_nor_locks_the_server(locked, keys_file, text):
    failures = metric(locked, "reloads_total", result="failed")
    keys_file.write_text(text)
    wait_until(lambda: metric(locked, "reloads_total", result="failed") > failures)
    assert (status_with(locked, "batch-secret"), status_with(locked, "")) == (200, 401)
    assert "a-secret-with-no-name" not in locked.log


def test_logs_are_json_with_request_ids_and_no_secrets(tmp_path):
    text = base64.b64encode(IMAGES[0]).decode()
    with Redis(tmp_path) as store:
        variables = {"COLORFAST_API_KEYS": "web:right-secret", "COLORFAST_REDIS": store.url}
        with Server(tmp_path, "mnist", "--log-level", "debug", **variables) as server:
            server.client.headers["x-api-key"] = "right-secret"
            chosen = server.post("/classify", json={"image": text}, headers={"x-request-id": "order-17"})
            others = [
                server.post("/classify", files={"file": ("private-name.png", IMAGES[0])}),
                server.post("/classify", json={"image": text[:100]}, headers={"x-request-id": 'a"b'}),
                server.post("/classify?key=right-secret", content=IMAGES[0]),
                server.post("/reconstruct", json=MEASURED),
                server.get("/right-secret", headers={"x-api-key": "wrong-secret"}),
            ]
            store.client.config_set("requirepass", "changed")
            store.client.client_kill_filter(_type="normal")
            wait_until(lambda: "Redis is down" in server.log)
    requests = {line["request_id"]: line for line in log_lines(server) if line["message"] == "request"}
    assert chosen.headers["x-request-id"] == "order-17"
    assert {"caller": "web", "route": "/classify", "status": 200}.items() <= requests["order-17"].items()
    assert [requests[other.headers["x-request-id"]]["status"] for other in others] == [200, 400, 400, 200, 401]
    for secret in ("right-secret", "wrong-secret", Redis.PASSWORD, text[40:70], "PNG", "private-name"):
        assert secret not in server.log


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://example.com"},
        {"origin": "null"},
        {"origin": "http://localhost.example.com"},
        {"origin": "http://localhost@example.com"},
        {"host": "rebound.example.com:8000"},
        {"host": "127.0.0.1.example.com"},
        {"host": "0.0.0.0:8000"},
    ],
)
def test_with_no_keys_another_site_can_neither_post_nor_read(server, locked, headers):
    for response in (
        server.post("/classify", content=IMAGES[0], headers=headers),
        server.get("/models", headers=headers),
    ):
        assert (response.status_code, "--allow-anonymous" in response.json()["error"]) == (403, True)
    assert locked.get("/models", headers=headers | {"x-api-key": "batch-secret"}).status_code == 200


@pytest.mark.parametrize("name", ["localhost", "LOCALHOST:9000", "127.0.0.1:8000", "[::1]:8000"])
def test_every_name_of_loopback_is_answered(server, name):
    assert server.post("/classify", content=IMAGES[0], headers={"host": name, "origin": f"http://{name}"}).is_success


def test_a_reload_that_failed_for_want_of_files_is_tried_again(locked, keys_file):
    keys_file.write_text(KEYS + "leaver:revoked\n")
    wait_until(lambda: status_with(locked, "revoked") == 200)
    with limited(locked, psutil.RLIMIT_NOFILE, 3):
        keys_file.write_text(KEYS)
        wait_until(lambda: "Too many open files" in locked.log)
    wait_until(lambda: status_with(locked, "revoked") == 401, 10)


def test_idle_connections_beyond_the_file_limit_block_neither_callers_nor_a_reload(locked, keys_file):
    with limited(locked, psutil.RLIMIT_NOFILE, 200), ExitStack() as stack:
        for _ in range(250):
            idle = stack.enter_context(connect(locked, b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"))
            assert response_on(idle)[0] == 200
        assert psutil.Process(locked.process.pid).num_fds() < 190
        keys_file.write_text(KEYS + "joiner:new\n")
        wait_until(lambda: status_with(locked, "new") == 200)
