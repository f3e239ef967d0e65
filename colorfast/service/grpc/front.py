"""The gRPC server, on the event loop and the engine of the HTTP one."""

import time
from functools import partial
from typing import Any

import grpc

from colorfast.service import fronts
from colorfast.service.engine.call import Call
from colorfast.service.engine.core import Engine
from colorfast.service.grpc import messages
from colorfast.service.grpc.methods import METHODS, PROBES

SERVICE = "inference.GRPCInferenceService"
MAX_STREAMS = 256
IDLE_SECONDS = 75

_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    415: grpc.StatusCode.INVALID_ARGUMENT,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
}


class Front:
    def __init__(self, engine: Engine, connections: int) -> None:
        self._engine, self._connections = engine, connections

    async def start(self) -> None:
        settings = self._engine.settings
        # On the wire a stream of one message is a plain call. Taken as a stream, it is not read until it is admitted.
        handlers = {
            name: grpc.stream_unary_rpc_method_handler(partial(self._handle, name)) for name in (*PROBES, *METHODS)
        }
        options = {
            "grpc.max_receive_message_length": min(fronts.MAX_BODY_BYTES, settings.upload_mib * 2**20),
            "grpc.max_concurrent_streams": MAX_STREAMS,
            "grpc.max_allowed_incoming_connections": self._connections,
            "grpc.max_connection_idle_ms": 1000 * IDLE_SECONDS,
            "grpc.server_handshake_timeout_ms": 10_000,
            "grpc.http2.bdp_probe": 0,  # It would widen the window of streams that nobody is reading.
        }
        self._server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(SERVICE, handlers)], options=list(options.items())
        )
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        self._server.add_insecure_port(f"{host}:{settings.grpc_port}")
        await self._server.start()

    async def stop(self) -> None:
        await self._server.stop(self._engine.settings.timeout)

    async def _handle(self, method: str, _: Any, context: Any) -> bytes:
        started, engine, caller, status = time.monotonic(), self._engine, "", fronts.CLIENT_LEFT
        headers = {name.encode(): text.encode() for name, text in context.invocation_metadata() if type(text) is str}
        request_id = fronts.request_id_of(headers)
        context.set_trailing_metadata([("x-request-id", request_id)])
        try:
            # gRPC cancels this task when the client leaves, or when its own deadline passes.
            deadline = started + fronts.timeout_of(headers, engine.settings.timeout)
            if method in PROBES:
                fields = {PROBES[method]: engine.check_alive()}
            else:
                caller = engine.api_keys.value.caller(fronts.api_key_of(headers))
                with engine.door.admit(caller, deadline) as call:
                    fields = await METHODS[method](engine, call, await self._read(method, call, context))
            response, status = messages.serialise(method, fields), 200
            return response
        except Exception as error:
            status, message = fronts.failure(error, request_id)
            error.__traceback__ = None  # It holds the upload.
        finally:
            fronts.record(request_id, caller, f"/{SERVICE}/{method}", status, started, method in PROBES)
        context.set_code(_CODES.get(status, grpc.StatusCode.INTERNAL))
        context.set_details(message)
        return b""

    async def _read(self, method: str, call: Call, context: Any) -> Any:
        async def in_turn() -> bytes:
            async with call.account.unmeasured:
                data = await context.read()
            return b"" if data is grpc.aio.EOF else bytes(data)

        call.hold(len(data := await call.in_time(in_turn())))
        return await self._engine.offload(call, lambda: messages.parse(method, data), len(data))
