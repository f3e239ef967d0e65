"""From an inference request to its output tensors."""

from typing import Any

from colorfast.answers import MAX_TOP, Question
from colorfast.classifier import FLAGS, Classifier
from colorfast.errors import ColorfastError, InvalidInputError
from colorfast.service.engine.batching import raised
from colorfast.service.engine.call import Call
from colorfast.service.engine.core import Engine
from colorfast.service.inference.metadata import VERSION
from colorfast.service.inference.outputs import Output, tabulate, wanted_outputs
from colorfast.service.inference.tensors import InferenceRequest, read_images


def options_of(asked: InferenceRequest) -> dict[str, Any]:
    """The parameters that are ours. Clients add others of their own, such as a priority."""
    return {name: asked.parameters[name] for name in Question.model_fields if name in asked.parameters}


async def infer(
    engine: Engine, call: Call, classifier: Classifier, asked: InferenceRequest, binary: bytes, question: Question
) -> tuple[dict[str, Any], list[Output]]:
    """The response's other fields, and its outputs. `binary` is the input's data, if that came in binary."""
    tensor, wanted, top = asked.inputs[0], wanted_outputs(asked.outputs, question), question.top
    if any("shared_memory_region" in each.parameters for each in (tensor, *(asked.outputs or ()))):
        raise InvalidInputError("this server shares no memory with its clients; send the data in the request")
    if wanted.keys().isdisjoint(FLAGS) and not (question.explain or engine.policy.needs_flags):
        question = question.model_copy(update={"flags": False})
    if most := min(max(wanted.values()), MAX_TOP):
        question = question.model_copy(update={"top": max(most, top or 0)})
    engine.policy.check(classifier, question)

    size = len(binary) if binary else call.held
    images = await engine.offload(call, lambda: read_images(tensor, binary, classifier), size)
    if tensor.datatype == "BYTES":
        images = await engine.decode(call, classifier, images)
        # The protocol has no way to fail one row of a tensor.
        for position, image in enumerate(images):
            if isinstance(image, ColorfastError):
                raise type(image)(f"image {position}: {image}")
    answers = list(map(raised, await engine.classify(call, classifier, images, question)))

    classes = min(len(classifier.spec.classes if question.defended else classifier.labels), MAX_TOP)
    ranks = {name: top if name.startswith("top_") else count for name, count in wanted.items()}
    outputs = [tabulate(name, answers, min(count, classes) if count else None) for name, count in ranks.items()]
    origin = {"bundle": classifier.bundle.digest, "threat": classifier.spec.threat}
    head = {"model_name": classifier.bundle.name, "model_version": VERSION, "parameters": origin}
    return head | ({} if asked.id is None else {"id": asked.id}), outputs
