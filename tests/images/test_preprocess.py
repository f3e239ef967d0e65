import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from colorfast.images.preprocess import Preprocessing

RNG = np.random.default_rng(0)


def test_resizing_is_antialiased():
    stripes = Image.fromarray(np.tile(np.array([0, 255], np.uint8), (280, 140)))
    assert np.abs(Preprocessing(1, 28, 28).from_picture(stripes) - 127.5).max() < 8


@pytest.mark.parametrize(("size", "scaled"), [((500, 375), (341, 256)), ((300, 640), (256, 546))])
def test_a_crop_is_the_usual_resize_then_centre_crop(size, scaled):
    picture = Image.fromarray(RNG.integers(0, 256, (*size[::-1], 3), np.uint8))
    left, top = (round((side - 224) / 2) for side in scaled)
    expected = picture.resize(scaled, Image.Resampling.BILINEAR).crop((left, top, left + 224, top + 224))
    actual = Preprocessing(3, 224, 224, "crop", 224 / 256).from_picture(picture)
    np.testing.assert_allclose(actual.transpose(1, 2, 0), np.asarray(expected), atol=1)


@pytest.mark.parametrize(("fields", "first"), [({}, 2), ({"crop_rounding": "down"}, 1)])
def test_an_odd_crop_starts_where_the_bundle_says(fields, first):
    columns = Image.fromarray(np.tile(np.arange(7, dtype=np.uint8), (4, 1)))
    assert Preprocessing(1, 4, 4, "crop", **fields).from_picture(columns)[0, 0, 0] == first


def test_padding_keeps_the_proportions_on_the_background():
    padded = Preprocessing(3, 4, 4, "pad", background=(9, 8, 7)).from_picture(Image.new("RGB", (40, 20), "white"))
    np.testing.assert_array_equal(padded[0], [[9] * 4, [255] * 4, [255] * 4, [9] * 4])


@given(st.integers(1, 900), st.integers(1, 900), st.sampled_from(["stretch", "crop", "pad"]), st.floats(0.3, 1))
def test_any_picture_gives_the_shape(width, height, fit, fraction):
    result = Preprocessing(3, 20, 31, fit, fraction).from_picture(Image.new("L", (width, height), 200))
    assert (result.shape, result.max()) == ((3, 20, 31), 200)


@given(st.integers(5, 90), st.integers(0, 99))
def test_the_default_resizing_does_not_amplify_a_change_beyond_rounding(side, seed):
    rng = np.random.default_rng(seed)
    clean = rng.integers(20, 236, (side, side))
    changed = clean + rng.choice([-20, 20], (side, side))
    first, second = (
        Preprocessing(1, 28, 28).from_picture(Image.fromarray(v.astype(np.uint8))) for v in (clean, changed)
    )
    assert np.abs(first.astype(int) - second).max() <= 20
