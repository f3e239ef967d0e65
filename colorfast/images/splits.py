"""Telling a data set's training part from its test part, by their names."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from colorfast.errors import InvalidInputError

Split = Literal["train", "test"]

_NAMES = {
    "train": ("train", "training"),
    "test": ("test", "testing", "t10k", "val", "valid", "validation", "eval", "evaluation", "dev"),
}
_WORD = re.compile(rf"(?<![a-z])({'|'.join(_NAMES['train'] + _NAMES['test'])})(?=labels|images|set|data|[^a-z]|$)")


def is_split_name(name: str) -> bool:
    return bool(_WORD.fullmatch(name.lower()))


def split_word(name: str) -> str:
    """The word for a part in a name such as `valid`, `seg_train` or `trainLabels`, or nothing."""
    return word[0] if (word := _WORD.search(name.lower())) else ""


def split_of(name: str) -> Split | None:
    word = split_word(name)
    return None if not word else "train" if word in _NAMES["train"] else "test"


def parts_among(names: list[str]) -> list[str]:
    """The folder names that are parts of a data set. Classes can be called `train`, `valid` or `test_tube` too.

    So parts are either all of the names, or a training and a test part that are named alike.
    """
    if all(map(is_split_name, names)):
        return names
    alike = defaultdict(list)
    for name in filter(split_of, names):
        alike[_WORD.sub("/", name.lower(), count=1)].append(name)
    pairs = (group for _, group in sorted(alike.items()) if len(set(map(split_of, group))) == 2)
    return min(pairs, key=lambda group: len(group[0]), default=[])


def pick(parts: Iterable[str], split: Split) -> str:
    """The part named for `split`, or the only one. A test part comes before a validation part."""
    parts = sorted(parts)
    named = [part for name in _NAMES[split] for part in parts if name in _WORD.findall(part.lower())]
    if not named and len(parts) > 1:
        raise InvalidInputError(f"none of {', '.join(parts)} is named as the {split} part")
    return (named or parts)[0]
