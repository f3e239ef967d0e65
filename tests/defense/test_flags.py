import numpy as np
import pytest

from colorfast.defense.flags import GRAIN_POWER, MOST_GRAIN, grain, grain_factor


def chequers(height, width):
    return (-1.0) ** np.indices((height, width)).sum(0)


@pytest.mark.parametrize("size", [(2, 2), (5, 8), (9, 7)])
def test_grain_is_the_chequer_in_a_grey_image_or_in_the_tints_of_a_colour_one(size):
    smooth = np.random.default_rng(0).random((1, 3, size[0], 1)) + np.linspace(0, 1, size[1])
    pattern = 0.01 * chequers(*size)
    assert grain(smooth[:, :1] + pattern) == pytest.approx([0.04])
    assert grain(smooth + pattern) == pytest.approx([0])
    assert grain(smooth + np.array([1, -1, 0])[:, None, None] * pattern) == pytest.approx([0.08 / 3])


def test_an_image_of_one_row_has_no_grain():
    assert grain(np.ones((2, 3, 1, 9), np.float32)).tolist() == [0, 0]


def test_grain_never_lowers_a_score_and_raises_it_only_so_far():
    images = np.array([0, 0.01, 0.02, 1])[:, None, None, None] * chequers(4, 4)
    assert grain_factor(images, 0.04) == pytest.approx([1, 1, 2**GRAIN_POWER, MOST_GRAIN**GRAIN_POWER])
