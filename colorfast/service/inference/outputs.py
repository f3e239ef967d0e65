"""Answers as tensors."""

from dataclasses import dataclass
from typing import Any

import orjson

from colorfast.answers import Question
from colorfast.errors import InvalidInputError
from colorfast.service.inference.tensors import RequestedOutput

# Each output's datatype, and what stands for a field that is null or absent.
OUTPUTS: dict[str, tuple[str, Any]] = {
    "label": ("BYTES", ""),
    "class_id": ("INT64", -1),
    "defended": ("BOOL", False),
    "certified_epsilon": ("FP64", 0.0),
    "suspicious": ("BOOL", False),
    "unfamiliar": ("BOOL", False),
    "outside_references": ("BOOL", False),
    "withheld": ("BYTES", ""),
}
_TOP_OUTPUTS = {"top_label": OUTPUTS["label"], "top_class_id": OUTPUTS["class_id"], "top_score": ("FP64", 0.0)}


@dataclass(frozen=True)
class Output:
    name: str
    datatype: str
    shape: list[int]
    values: list[Any]
    """Flat."""


def wanted_outputs(asked: list[RequestedOutput] | None, question: Question) -> dict[str, int]:
    """Each output's name, and Triton's class count for it, or 0."""
    offered = [*OUTPUTS, *(_TOP_OUTPUTS if question.top else ()), *["explanation"] * question.explain]
    for output in asked or []:
        if output.name not in offered:
            raise InvalidInputError(
                f"there is no output {output.name[:40]!r}; there are {', '.join(offered)}, and more with the "
                "parameters top and explain"
            )
    return {output.name: _class_count(output) for output in asked or []} or dict.fromkeys(offered, 0)


def _class_count(output: RequestedOutput) -> int:
    count = output.parameters.get("classification", 0)
    if type(count) is not int or count < 0:
        raise InvalidInputError("the parameter classification must be a whole number of classes")
    if count and output.name not in ("label", "class_id"):
        raise InvalidInputError(f"{output.name} has no classes to count; ask that of the output label")
    return count


def tabulate(name: str, answers: list[dict[str, Any]], ranks: int | None) -> Output:
    """`ranks` is the number of best classes for each image, in an output that lists them."""
    if name == "explanation":
        return Output(name, "BYTES", [len(answers)], [orjson.dumps(answer[name]).decode() for answer in answers])
    datatype, blank = OUTPUTS.get(name) or _TOP_OUTPUTS[name]
    if ranks is None:
        values = [blank if answer.get(name) is None else answer[name] for answer in answers]
        return Output(name, datatype, [len(answers)], values)
    withheld = {top.removeprefix("top_"): blank for top, (_, blank) in _TOP_OUTPUTS.items()}
    entries = [entry for answer in answers for entry in (answer["top"] or [withheld] * ranks)[:ranks]]
    if name in OUTPUTS:
        datatype, values = "BYTES", ["{score:f}:{class_id}:{label}".format_map(entry) for entry in entries]
    else:
        values = [entry[name.removeprefix("top_")] for entry in entries]
    return Output(name, datatype, [len(answers), ranks], values)
