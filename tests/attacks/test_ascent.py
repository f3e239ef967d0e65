import pytest
import torch

from colorfast.attacks.ascent import AutoPace, Box, annealed, climb, square

CENTRE = torch.full((3, 1, 6, 6), 0.5)
BOX = Box(CENTRE - 0.2, CENTRE + 0.2, 0.2)
PACES = {"annealed": lambda steps: annealed(steps), "auto": lambda steps: AutoPace(steps, CENTRE)}


def never(rows, points):
    return torch.zeros(len(rows), dtype=torch.bool)


@pytest.mark.parametrize("pace", PACES.values(), ids=PACES)
def test_climb_finds_each_images_own_peak_or_the_nearest_point_of_the_box(pace):
    peaks = torch.rand(CENTRE.shape, generator=torch.Generator().manual_seed(0))
    found, not_finite = climb(lambda rows, x: -(x - peaks[rows]).square().sum((1, 2, 3)), BOX, CENTRE, 100, pace(100))
    assert ((BOX.low <= found) & (found <= BOX.high)).all()
    assert (found - peaks.clamp(BOX.low, BOX.high)).abs().max() < 0.02
    assert not_finite == 0


def test_gradients_that_are_not_finite_are_counted_and_kept_out_of_the_image():
    found, not_finite = climb(lambda rows, x: (x - x.detach()).sqrt().sum((1, 2, 3)), BOX, CENTRE, 4, annealed(4))
    assert not_finite == 4 * len(CENTRE)
    assert found.isfinite().all()


def test_a_settled_image_is_left_alone():
    asked = []

    def score(rows, points):
        asked.append(rows.tolist())
        return points.sum((1, 2, 3))

    climb(score, BOX, CENTRE, 12, annealed(12), lambda rows, _: rows == 1)
    assert (asked[0], asked[-1]) == ([0, 1, 2], [0, 2])


def test_square_reaches_the_best_corner_without_gradients():
    signs = torch.randint(2, CENTRE.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    best = CENTRE.clone()

    def settle(rows, points):
        best[rows] = points
        return never(rows, points)

    square(lambda rows, x: (x * signs[rows]).sum((1, 2, 3)), BOX, 600, settle, torch.Generator().manual_seed(0))
    assert torch.equal(best, BOX.corner(signs > 0))
