"""The methods of `inference.GRPCInferenceService`. Each takes a parsed request, and gives its response's fields."""

from collections.abc import Awaitable, Callable
from typing import Any

from colorfast.answers import Question
from colorfast.errors import NotFoundError, validated
from colorfast.service.engine.call import Call
from colorfast.service.engine.core import Engine
from colorfast.service.grpc import messages
from colorfast.service.inference import metadata
from colorfast.service.inference.infer import infer, options_of

Fields = dict[str, Any]

PROBES = {"ServerLive": "live", "ServerReady": "ready"}
"""Each one's only field. They need no API key, so their message is not read."""


async def _server_metadata(engine: Engine, call: Call, request: Any) -> Fields:
    return metadata.of_server()


async def _model_ready(engine: Engine, call: Call, request: Any) -> Fields:
    try:
        metadata.find(engine, request.name, request.version)
    except NotFoundError:
        return {"ready": False}
    return {"ready": True}


async def _model_metadata(engine: Engine, call: Call, request: Any) -> Fields:
    return metadata.of_model(metadata.find(engine, request.name, request.version))


async def _model_config(engine: Engine, call: Call, request: Any) -> Fields:
    return {"config": metadata.configuration(metadata.find(engine, request.name, request.version))}


async def _model_infer(engine: Engine, call: Call, request: Any) -> Fields:
    classifier = metadata.find(engine, request.model_name, request.model_version)
    asked, binary = await engine.offload(call, lambda: messages.read_inference(request), call.held)
    question = validated(Question, options_of(asked))
    return messages.write_inference(*await infer(engine, call, classifier, asked, binary, question))


METHODS: dict[str, Callable[[Engine, Call, Any], Awaitable[Fields]]] = {
    "ServerMetadata": _server_metadata,
    "ModelReady": _model_ready,
    "ModelMetadata": _model_metadata,
    "ModelConfig": _model_config,
    "ModelInfer": _model_infer,
}
