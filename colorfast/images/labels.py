"""Matching the data's class names to the model's outputs."""

import json
import re
from collections import defaultdict
from pathlib import Path

from colorfast.errors import BuildError
from colorfast.images.datasets import read_text

_NUMBERED = re.compile(r"(\d+)(?:\s*[,;:=|\t]\s*|[.)]?\s+)(\S.*)")
_HEADER = re.compile(r"(id|index|class_?id|output)\W+(name|label|class|class_?name)", re.IGNORECASE)
WORDNET_LABEL = re.compile(r"(n\d{8})[\s,;:]+(.+)")


def display_name(label: str) -> str:
    """Without a leading WordNet id, which serves to match ImageNet's folder names."""
    return match[2] if (match := WORDNET_LABEL.fullmatch(label)) else label


def read_labels(path: Path, outputs: int) -> dict[int, str]:
    """Names by output: one a line in order, `NUMBER name` lines for some or all, or JSON."""
    text = read_text(path).strip()
    labels = _from_json(path, text) if text.startswith(("[", "{")) else _from_lines(path, text, outputs)
    if not labels or min(labels) < 0 or max(labels) >= outputs:
        span = f"outputs {min(labels)} to {max(labels)}" if labels else "no outputs"
        raise BuildError(f"{path} names {span}, and the model's are 0 to {outputs - 1}")
    return labels


def _from_json(path: Path, text: str) -> dict[int, str]:
    try:
        value = json.loads(text)
        value = dict(enumerate(value)) if isinstance(value, list) else value.get("id2label", value)
        if all(isinstance(number, int) for number in value.values()):
            return {number: str(name) for name, number in value.items()}
        return {int(key): " ".join(name) if isinstance(name, list) else name.strip() for key, name in value.items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise BuildError(f"{path} is not a JSON list of names or a map between numbers and names: {error}") from error


def _from_lines(path: Path, text: str, outputs: int) -> dict[int, str]:
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("# ")]
    lines = lines[1:] if lines and _HEADER.fullmatch(lines[0]) else lines
    numbered = {int(match[1]): match[2].strip('"') for line in lines if (match := _NUMBERED.fullmatch(line))}
    # "20 km/h" is a name, not output 20, in a list that has a line for every output.
    if len(numbered) == len(lines) and (len(lines) != outputs or max(numbered) <= outputs):
        return numbered
    if len(lines) != outputs:
        raise BuildError(
            f"{path} has {len(lines)} names and the model has {outputs} outputs; "
            "give one name a line for each, or start every line with a different output number"
        )
    return {number: line.strip('"') for number, line in enumerate(lines)}


def match_classes(class_names: list[str], labels: list[str]) -> list[int]:
    """The output for each class: by its label, a comma-separated synonym, its WordNet id, or else its number."""
    exact, loose = defaultdict(set), defaultdict(set)
    for output, label in enumerate(labels):
        exact[label].add(output)
        wordnet = WORDNET_LABEL.fullmatch(label)
        for alias in (label, display_name(label), *display_name(label).split(","), *([wordnet[1]] if wordnet else [])):
            loose[_folded(alias)].add(output)
    found = [exact.get(name) or loose.get(_folded(name), set()) for name in class_names]
    if not all(found) and all(name.isdecimal() and int(name) < len(labels) for name in class_names):
        return [int(name) for name in class_names]
    for name, outputs in zip(class_names, found, strict=True):
        if len(outputs) > 1:
            raise BuildError(f"the class {name!r} matches the outputs {sorted(outputs)}; tell them apart with --labels")
    if unknown := [name for name, outputs in zip(class_names, found, strict=True) if not outputs]:
        raise BuildError(
            f"{len(unknown)} of the data's classes match no output of the model.\n"
            f"  The data's: {_some(unknown)}\n  The model's: {_some(labels)}\n"
            "Name the model's outputs with --labels FILE, one a line."
        )
    return [min(outputs) for outputs in found]


def _folded(name: str) -> str:
    return " ".join(re.split(r"[\s_/-]+", name.casefold())).strip()


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
