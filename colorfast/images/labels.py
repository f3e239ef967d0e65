"""Matching the data's class names to the model's outputs."""

import re
from collections import defaultdict

from colorfast.errors import BuildError
from colorfast.images.files import composed
from colorfast.images.labels_file import WORDNET_ID
from colorfast.images.labels_file import read_labels as read_labels
from colorfast.images.tables import plain_number

WORDNET_LABEL = re.compile(rf"({WORDNET_ID})[\s,;:]+(.+)")


def display_name(label: str) -> str:
    """Without a leading WordNet id, which serves to match ImageNet's folder names."""
    return match[2] if (match := WORDNET_LABEL.fullmatch(label)) else label


def match_classes(class_names: list[str], labels: list[str]) -> list[int]:
    """The output for each class: by its label, a comma-separated synonym, its WordNet id, or else its number."""
    exact, loose = defaultdict(set), defaultdict(set)
    for output, label in enumerate(labels):
        exact[composed(label)].add(output)
        wordnet = WORDNET_LABEL.fullmatch(label)
        for alias in (label, display_name(label), *display_name(label).split(","), *([wordnet[1]] if wordnet else [])):
            loose[_folded(alias)].add(output)
    found = [exact.get(composed(name)) or loose.get(_folded(name), set()) for name in class_names]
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
    return " ".join(re.split(r"[\s_/-]+", composed(plain_number(name).casefold()))).strip()


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
