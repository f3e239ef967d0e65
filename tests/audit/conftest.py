from pathlib import Path

import pytest

from colorfast.arrays import Floats, Ints, to_unit
from colorfast.audit.sample import draw_sample
from colorfast.bundle.storage import open_bundle
from colorfast.defense import Defense
from colorfast.models.runtime import OnnxRuntime
from tests.support import DIGITS


@pytest.fixture(scope="package")
def digit_folder() -> Path:
    return DIGITS


@pytest.fixture(scope="package")
def guided() -> Defense:
    return Defense(open_bundle("mnist"), OnnxRuntime())


@pytest.fixture(scope="package")
def twelve_digits(guided: Defense, digit_folder: Path) -> tuple[Floats, Ints]:
    sample = draw_sample(guided.bundle, digit_folder, 12)
    return to_unit(sample.pixels), sample.labels
