"""What gRPC shares with HTTP: keys, policy, limits, deadlines, metrics and the drain."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest
from tritonclient.grpc import service_pb2

from tests.service.rig import IMAGES, FaultyServer, log_lines, metric, peak_mib, refuses_connections, resident_mib
from tests.support import free_port, run, wait_until

INFER = "/inference.GRPCInferenceService/ModelInfer"
KEY = [("authorization", "Bearer first")]
Code = grpc.StatusCode


@contextmanager
def serving(folder, *arguments):
    port = free_port()
    options = "mnist", "--only", "classify", "--grpc-port", port, "--threads", 1, *arguments
    with (
        FaultyServer(folder, *options, COLORFAST_API_KEYS="one:first,two:second") as server,
        grpc.insecure_channel(f"127.0.0.1:{port}") as channel,
    ):
        server.grpc_port, server.channel, server.infer = port, channel, channel.unary_unary(INFER)
        yield server


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("strict"), "--withhold", "suspicious", "--queue-size", 4) as server:
        yield server


def request(files=IMAGES[:1], **fields):
    tensor = {"name": "images", "datatype": "BYTES", "shape": [len(files)], "contents": {"bytes_contents": files}}
    return service_pb2.ModelInferRequest(**{"model_name": "mnist", "inputs": [tensor]} | fields).SerializeToString()


def refusal(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as error:
        call(*arguments, **options)
    return error.value.code(), error.value.details()


def test_every_method_but_the_probes_needs_a_key(strict):
    for method in ("ServerMetadata", "ModelReady", "ModelMetadata", "ModelConfig", "ModelInfer"):
        call = strict.channel.unary_unary(INFER.replace("ModelInfer", method))
        for metadata in ([], [("x-api-key", "wrong")]):
            assert refusal(call, request(), metadata=metadata)[0] == Code.UNAUTHENTICATED
    ready = strict.channel.unary_unary(INFER.replace("ModelInfer", "ServerReady"))(b"")
    assert service_pb2.ServerReadyResponse.FromString(ready).ready


def test_a_request_is_counted_and_logged_under_its_caller_and_id(strict):
    before = metric(strict, "requests_total", route=INFER, status="200")
    _, call = strict.infer.with_call(request(), metadata=[("x-api-key", "second"), ("x-request-id", "r-1")])
    assert ("x-request-id", "r-1") in call.trailing_metadata()
    assert metric(strict, "requests_total", route=INFER, status="200") == before + 1
    (line,) = wait_until(lambda: [line for line in log_lines(strict) if line.get("request_id") == "r-1"])
    assert (line["caller"], line["route"], line["status"]) == ("two", INFER, 200)


@pytest.mark.parametrize("name", ["defended", "flags"])
def test_the_operators_policy_holds(strict, name):
    code, message = refusal(strict.infer, request(parameters={name: {"bool_param": False}}), metadata=KEY)
    assert code == Code.PERMISSION_DENIED and f"{name}=false" in message


@pytest.mark.parametrize(
    ("message", "code", "cause"),
    [
        (b"\xff\xff", Code.INVALID_ARGUMENT, "not a valid ModelInferRequest"),
        (request(inputs=[]), Code.INVALID_ARGUMENT, "exactly one input"),
        (request(model_name="absent"), Code.NOT_FOUND, "it has: mnist"),
        (request(model_version="2"), Code.NOT_FOUND, "one version"),
        (request([b"text"]), Code.INVALID_ARGUMENT, "image 0: the data is not an image"),
        (request(raw_input_contents=[b"x"]), Code.INVALID_ARGUMENT, "not both"),
        (request(IMAGES * 3), Code.RESOURCE_EXHAUSTED, "the limit is 256"),
        (request(outputs=[{}] * 1000), Code.RESOURCE_EXHAUSTED, "the limit is 32"),
        (request() + b"\x32\x00" * 2**23, Code.RESOURCE_EXHAUSTED, "limit of 8 MiB"),
        (request(raw_input_contents=[bytes(2**26)]), Code.RESOURCE_EXHAUSTED, str(2**26)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(strict, message, code, cause):
    found, details = refusal(strict.infer, message, metadata=KEY)
    assert found == code and cause in details


def test_a_small_compressed_message_cannot_fill_the_memory(strict):
    before = peak_mib(strict)
    code, _ = refusal(strict.infer, bytes(2**29), metadata=KEY, compression=grpc.Compression.Gzip)
    assert code == Code.RESOURCE_EXHAUSTED and peak_mib(strict) < before + 200


def test_refused_messages_are_not_read(strict):
    before, large = resident_mib(strict), bytes(2**25)
    calls = [strict.infer.future(large) for _ in range(16)]
    assert {call.code() for call in calls} == {Code.UNAUTHENTICATED}
    assert resident_mib(strict) < before + 32


def test_a_full_queue_refuses_its_own_caller_and_deadlines_empty_it(strict):
    def depth():
        return metric(strict, "queue_depth", queue="engine")

    with strict.stalled("X-API-Key: second"):
        waiting = strict.infer.future(request(IMAGES[:4]), metadata=KEY)
        wait_until(lambda: depth() == 4)
        assert refusal(strict.infer, request(), metadata=KEY)[0] == Code.RESOURCE_EXHAUSTED
        other = [("x-api-key", "second")]
        assert refusal(strict.infer, request(), metadata=other, timeout=0.2)[0] == Code.DEADLINE_EXCEEDED
        late = refusal(strict.infer, request(), metadata=[*other, ("x-request-timeout", "0.2")])
        assert late[0] == Code.UNAVAILABLE and "deadline passed" in late[1]
        waiting.cancel()
        wait_until(lambda: depth() == 0)


def test_a_message_that_never_comes_ends_at_the_deadline(strict):
    over = threading.Event()
    silent = iter(over.wait, True)
    code, _ = refusal(strict.channel.stream_unary(INFER), silent, metadata=[*KEY, ("x-request-timeout", "0.2")])
    over.set()
    assert code == Code.UNAVAILABLE


def test_stopping_answers_what_is_under_way(tmp_path, answers):
    with serving(tmp_path) as server, ThreadPoolExecutor() as pool:
        with server.switched("hold"):
            before = len(server.batches)
            answer = pool.submit(server.infer, request(outputs=[{"name": "label"}]), metadata=KEY)
            wait_until(lambda: len(server.batches) > before)
            server.process.terminate()
            wait_until(lambda: refuses_connections(server.grpc_port))
        (label,) = service_pb2.ModelInferResponse.FromString(answer.result()).raw_output_contents
        assert label[4:].decode() == answers[0]["label"]
        assert server.process.wait(60) == 0 and all(line["level"] == "info" for line in log_lines(server))


def test_a_port_that_another_server_shares_is_refused():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        result = run("serve", "--port", free_port(), "--grpc-port", taken.getsockname()[1])
    assert result.returncode == 1 and "--grpc-port" in result.stderr and "in use" in result.stderr
