"""Whether the model does clearly better under another usual preprocessing, or another order of its classes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from pydantic import TypeAdapter
from scipy.stats import binom

from colorfast.arrays import Bools, Floats, Ints, to_unit
from colorfast.building.corpus import Corpus
from colorfast.building.scratch import Scratch
from colorfast.errors import BuildError
from colorfast.images.datasets import Dataset
from colorfast.images.labels import match_classes
from colorfast.images.preprocess import Preprocessing
from colorfast.models.onnx_import import ImageInput, Normalisation, input_graph, without_input_graph
from colorfast.models.runtime import OnnxRuntime, Program, Runtime

LEAST_GAIN = 0.03
"""The share of the images that an alternative must gain to be clearly better."""
FINALISTS = 2

_LEVELS: dict[int, list[dict[str, Any]]] = {
    1: [{"mean": (0.1307,), "std": (0.3081,)}],
    3: [
        {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
        {"bgr": True, "scale": 255.0},
        {"bgr": True, "scale": 255.0, "mean": (103.939, 116.779, 123.68)},
    ],
}
_ANY_LEVELS: list[dict[str, Any]] = [{}, {"mean": (0.5,), "std": (0.5,)}, {"scale": 255.0}]
_SIZINGS: list[dict[str, Any]] = [
    *({"fit": fit, "crop_fraction": 1.0} for fit in ("stretch", "crop", "pad")),
    {"fit": "crop", "crop_fraction": 0.875},
]

Setting = tuple[Preprocessing, Normalisation]


@dataclass(frozen=True)
class Better:
    option: str
    """What to give."""
    before: float
    after: float
    """Accuracies in percent, on the same images."""
    images: int


def kept(scratch: Scratch, inputs: Any, search: Callable[[], list[Better]]) -> list[Better]:
    """What `search` finds, or found in an earlier run of the build."""
    form = TypeAdapter(list[Better])
    file = scratch.file("alternatives.json", inputs, lambda path: path.write_bytes(form.dump_json(search())))
    return form.validate_json(file.read_bytes())


def _clearly(fixed: int, broken: int, images: int, chance: float) -> bool:
    """A sign test on the images whose answers differ. Luck passes it with a probability of at most `chance`."""
    return fixed - broken >= LEAST_GAIN * images and bool(binom.cdf(broken, fixed + broken, 0.5) < chance)


def _compared(option: str, before: Bools, after: Bools, chance: float) -> list[Better]:
    clear = _clearly(int((after & ~before).sum()), int((before & ~after).sum()), len(before), chance)
    return [Better(option, 100 * float(before.mean()), 100 * float(after.mean()), len(before))] * clear


def class_orders(class_names: list[str], labels: list[str]) -> Iterator[tuple[str, list[int]]]:
    """Other usual ways to number the classes, each as the option to give and every class's output."""
    from_zero, from_one = ([str(first + output) for output in range(len(labels))] for first in (0, 1))
    orders = [
        ("counted from 1", from_one),
        ("counted from 0", from_zero),
        ("after a background class", ["background", *from_zero[:-1]]),
        *(("sorted as text", sorted(names)) for names in (class_names, labels, from_zero, from_one)),
        *[("the other way round", labels[::-1])] * (len(labels) == 2),
    ]
    for description, names in orders:
        with suppress(BuildError):
            if len(names) == len(labels):
                listed = ", ".join(names[:12] + ["..."] * (len(names) > 12))
                yield (
                    f"--labels FILE that lists the classes {description} ({listed})",
                    match_classes(class_names, names),
                )


def matched_classes(class_names: list[str], labels: list[str]) -> list[int]:
    """Each class's output. Where numbers do not match, the error names a way of counting under which they would."""
    try:
        return match_classes(class_names, labels)
    except BuildError as error:
        if all(map(str.isdecimal, class_names)) and (order := next(class_orders(class_names, labels), None)):
            raise BuildError(f"{error} They would match with {order[0]}.") from error
        raise


def better_orders(dataset: Dataset, labels: list[str], corpus: Corpus, answers: Ints, chance: float) -> list[Better]:
    """`answers` are the model's for the held-out images, so this costs nothing."""
    classes, right = dataset.labels[corpus.indices[corpus.held_out]], answers == corpus.labels[corpus.held_out]
    orders = list(class_orders(dataset.class_names, labels))
    return [
        found
        for option, outputs in orders
        for found in _compared(option, right, answers == np.array(outputs)[classes], chance / len(orders))
    ]


def usual_settings(preprocessing: Preprocessing, normalisation: Normalisation) -> dict[str, Setting]:
    """By the options that lead to each from the present one."""
    plain, colour = Normalisation(normalisation.invert, normalisation.padding), preprocessing.channels == 3
    levels = [replace(plain, **fields) for fields in _ANY_LEVELS + _LEVELS[preprocessing.channels]]
    # Ink on paper is as often dark as light, whatever else is done to it. Photos are not.
    others = [replace(each, invert=not each.invert) for each in [normalisation] + levels * (not colour)]
    others += [replace(normalisation, bgr=not normalisation.bgr)] * colour
    settings = [(preprocessing, each) for each in levels + others]
    settings += [(replace(preprocessing, **fields), normalisation) for fields in _SIZINGS]
    present = preprocessing, normalisation
    named = {" ".join(filter(None, map(_changes, present, each, strict=True))): each for each in settings}
    return {options: setting for options, setting in named.items() if options}


def _changes(present: Any, other: Any) -> str:
    options = []
    for field, value in vars(other).items():
        if np.any(np.not_equal(value, getattr(present, field))):
            name = field.replace("_", "-")
            text = value if isinstance(value, str) else ",".join(f"{number:g}" for number in np.ravel(value))
            options.append(f"--{'' if value else 'no-'}{name}" if isinstance(value, bool) else f"--{name} {text}")
    return " ".join(options)


@dataclass(frozen=True)
class Trials:
    """Runs the model on few images. A setting can gain only where the model is now wrong, so those come first."""

    model: onnx.ModelProto
    """Standardised."""
    takes: ImageInput
    present: Setting
    dataset: Dataset
    corpus: Corpus
    runtime: Runtime

    def better_settings(self, answers: Ints, chance: float) -> list[Better]:
        """`answers` are the model's for the held-out images."""
        corpus, settings = self.corpus, usual_settings(*self.present)
        few, before = int(np.clip(corpus.batch_size, 6, 64)), answers == corpus.labels[corpus.held_out]
        # Larger images cost more, so fewer are taken. So are fewer where the model is often wrong.
        before = before[np.cumsum(~before) <= 8 * few][: np.clip(32 * few, 200, 1000)]
        sample = corpus.held_out[: len(before)]
        wrong, right, chance = sample[~before], sample[before], chance / len(settings)
        if not _clearly(len(wrong), 0, len(sample), chance):
            return []
        gains = {}
        judges = {option: self._judge(setting, sample, before) for option, setting in settings.items()}
        for option, judge in judges.items():
            if gained := judge(wrong[:few]).mean():
                lost = 1 - judge(right[:few]).mean() if len(right) else 0
                gains[option] = gained * len(wrong) - lost * len(right)

        found = []
        for option in sorted(gains, key=gains.__getitem__, reverse=True)[:FINALISTS]:
            judge, broken = judges[option], 0
            fixed = int(judge(wrong).sum())
            for start in range(0, len(right), few):
                if not _clearly(fixed, broken, len(sample), chance):
                    break
                broken += int((~judge(right[start : start + few])).sum())
            else:
                found += _compared(option, before, judge(sample), chance)
        return found

    def _judge(self, setting: Setting, sample: Ints, before: Bools) -> Callable[[Ints], Bools]:
        """Whether the model is right at positions in the corpus. No image is run twice, or run unchanged."""
        (preprocessing, normalisation), corpus = setting, self.corpus
        prepare = OnnxRuntime(1).load(input_graph(corpus.shape, self.takes, normalisation))
        known, present = dict[int, bool](), dict(zip(sample.tolist(), before.tolist(), strict=True))

        def is_right(position: int) -> bool:
            pixels = corpus.pixels(np.array([position]))
            if preprocessing != self.present[0]:
                pixels, stored = self.dataset.pixels(corpus.indices[position], preprocessing)[None], pixels
                if np.array_equal(pixels, stored):
                    return bool(present[position])
            logits: Floats = self.runtime.numpy(self._network(prepare(to_unit(pixels))[0])[0])
            return bool(logits.argmax() == corpus.labels[position])

        def judge(positions: Ints) -> Bools:
            known.update({position: is_right(position) for position in positions.tolist() if position not in known})
            return np.array([known[position] for position in positions.tolist()], bool)

        return judge

    @cached_property
    def _network(self) -> Program:
        return self.runtime.load(without_input_graph(self.model, self.takes), "fast")
