"""The protocol's messages to and from plain data. Triton's client package has their definitions."""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2

from colorfast.errors import InvalidInputError, TooLargeError, check_field_count, validated
from colorfast.service.engine.core import MAX_IMAGES
from colorfast.service.inference.outputs import Output
from colorfast.service.inference.tensors import InferenceRequest, joined, to_binary

MAX_PARSED_BYTES = 8 * 2**20
"""Of a message apart from its raw tensor. Parsed, two bytes can become tens."""

_CONTENTS = {"FP32": "fp32_contents", "FP64": "fp64_contents", "UINT8": "uint_contents", "BYTES": "bytes_contents"}

# Reads a request's last raw tensor, and passes over the rest.
_RAW = descriptor_pb2.DescriptorProto(name="Raw")
_RAW.field.add(name="raw", number=7, type="TYPE_BYTES")
_Raw: Any = message_factory.GetMessages([descriptor_pb2.FileDescriptorProto(name="raw", message_type=[_RAW])])["Raw"]


def parse(method: str, data: bytes) -> Any:
    try:
        if len(data) > MAX_PARSED_BYTES and len(data) - len(_Raw.FromString(data).raw) > MAX_PARSED_BYTES:
            raise TooLargeError(
                f"the message is over the limit of {MAX_PARSED_BYTES // 2**20} MiB; a larger tensor goes in "
                "raw_input_contents"
            )
        return getattr(service_pb2, f"{method}Request").FromString(data)
    except DecodeError as error:
        raise InvalidInputError(f"the message is not a valid {method}Request") from error


def serialise(method: str, fields: dict[str, Any]) -> bytes:
    return bytes(getattr(service_pb2, f"{method}Response")(**fields).SerializeToString())


def read_inference(request: Any) -> tuple[InferenceRequest, bytes]:
    """The request, and its input's data if that is binary."""
    check_field_count(request.outputs, "outputs")
    if len(request.inputs) != 1 or len(request.raw_input_contents) > 1:
        raise InvalidInputError("a request has exactly one input")
    given, binary = request.inputs[0], b"".join(request.raw_input_contents)
    values = getattr(given.contents, _CONTENTS.get(given.datatype, "bytes_contents"))
    if binary and values:
        raise InvalidInputError("the input needs either contents or raw_input_contents, not both")
    if given.datatype == "BYTES" and values:
        binary, values = joined(values[: MAX_IMAGES + 1]), ()
    tensor = {
        "name": given.name,
        "shape": given.shape[:5],
        "datatype": given.datatype,
        "parameters": _parameters(given) | {"binary_data_size": len(binary)},
        "data": list(values) or None,
    }
    outputs = [{"name": output.name, "parameters": _parameters(output)} for output in request.outputs]
    fields = {"id": request.id, "parameters": _parameters(request), "inputs": [tensor], "outputs": outputs}
    return validated(InferenceRequest, fields), binary


def _parameters(message: Any) -> dict[str, Any]:
    check_field_count(message.parameters, "parameters")
    return {name: value for name, choice in message.parameters.items() for _, value in choice.ListFields()}


def write_inference(head: dict[str, Any], outputs: list[Output]) -> dict[str, Any]:
    return head | {
        "parameters": {name: {"string_param": text} for name, text in head["parameters"].items()},
        "outputs": [{"name": output.name, "datatype": output.datatype, "shape": output.shape} for output in outputs],
        "raw_output_contents": [to_binary(output.datatype, output.values) for output in outputs],
    }
