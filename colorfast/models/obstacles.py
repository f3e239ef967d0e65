"""Why a graph cannot be defended, in its owner's terms."""

from collections.abc import Iterator
from contextlib import contextmanager

import onnx

from colorfast.errors import BuildError
from colorfast.models.graph import attributes_of

_STANDARD_DOMAINS = ("", "ai.onnx")


def refuse_unsteady(model: onnx.ModelProto) -> None:
    """An image must get the same answer every time, whichever others share its batch."""
    kinds = sorted({node.op_type for node in model.graph.node})
    if found := [kind for kind in kinds if kind.startswith("DynamicQuantize")]:
        raise BuildError(
            f"the model is dynamically quantised ({', '.join(found)}), so an image's answer depends on the others in "
            "its batch; give the float model, and the build will add int8 where that is safe"
        )
    if found := [kind for kind in kinds if "Random" in kind or kind in ("Bernoulli", "Multinomial")]:
        raise BuildError(
            f"the model draws random numbers ({', '.join(found)}), as layers that augment images for training do; "
            "export it for inference, without those layers"
        )
    if any(
        node.op_type == "BatchNormalization" and attributes_of(node).get("training_mode") for node in model.graph.node
    ):
        raise BuildError("the model's batch normalisation is in training mode; export it in evaluation mode")


@contextmanager
def blaming_unknown_operators(model: onnx.ModelProto) -> Iterator[None]:
    """Only a failure shows that an operator is unknown, since ONNX Runtime has some that ONNX does not."""
    functions = {(function.domain, function.name) for function in model.functions}
    unknown = {
        node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
        for node in model.graph.node
        if not onnx.defs.has(node.op_type, "" if node.domain in _STANDARD_DOMAINS else node.domain)
        and (node.domain, node.op_type) not in functions
        and node.domain != "com.microsoft"
    }
    try:
        yield
    except BuildError as error:
        if not unknown:
            raise
        raise BuildError(
            f"the model uses {', '.join(sorted(unknown))}, which ONNX does not have; "
            "export it again with standard operators only"
        ) from error
