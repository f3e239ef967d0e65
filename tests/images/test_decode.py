import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from colorfast.errors import ColorfastError, InvalidInputError, TooLargeError, UnsupportedMediaError
from colorfast.images.decode import MAX_BYTES, decode
from colorfast.images.preprocess import Preprocessing
from tests.images.support import png
from tests.support import SEVEN, encoded

GREY = np.asarray(Image.open(SEVEN).copy())
DIGIT = Preprocessing(1, 28, 28)


def pixels(data):
    return DIGIT.from_bytes(data)[0]


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("file_format", ["PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM"])
def test_lossless_formats_give_the_very_pixels(file_format, mode):
    data = encoded(Image.fromarray(GREY).convert(mode), file_format, lossless=True)
    np.testing.assert_array_equal(pixels(data), GREY)


@pytest.mark.parametrize(
    ("file_format", "mode", "options"),
    [
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        ("JPEG", "RGB", {"progressive": True}),
        ("MPO", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (8, 8), "white")]}),
        ("HEIF", "RGB", {}),
        ("AVIF", "RGB", {}),
        ("TIFF", "YCbCr", {}),
        ("TIFF", "LAB", {}),
    ],
)
def test_lossy_formats_come_close(file_format, mode, options):
    large = Image.fromarray(GREY).resize((224, 224), Image.Resampling.NEAREST)
    data = encoded(large.convert("RGB").convert(mode), file_format, **options)
    assert np.abs(pixels(data) - DIGIT.from_picture(large)[0].astype(int)).mean() < 2


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_upright(file_format, orientation):
    upright = np.kron(GREY[:, 4:], np.ones((4, 4), np.uint8))
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    stored += [upright.T, np.rot90(upright), upright[::-1, ::-1].T, np.rot90(upright, -1)]
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture = Image.fromarray(stored[orientation - 1]).convert("RGB")
    decoded = decode(encoded(picture, file_format, exif=exif.tobytes()))
    assert np.abs(np.asarray(decoded.convert("L")) - upright.astype(int)).mean() < 2


@pytest.mark.parametrize(
    ("depth", "colour_type"), [(1, 0), (2, 0), (4, 0), (8, 0), (16, 0), (8, 2), (16, 2), (8, 4), (16, 4), (16, 6)]
)
def test_every_png_depth_with_and_without_transparency(depth, colour_type):
    top = 2**depth - 1
    samples = np.rint(GREY / 255 * top).astype(int)
    expected = np.rint(samples / top * 255)
    colours = [samples] * (3 if colour_type & 2 else 1)
    opaque = np.stack(colours + [np.full_like(samples, top)] * (colour_type >= 4), -1)
    np.testing.assert_array_equal(pixels(png(opaque, depth, colour_type)), expected)
    if colour_type >= 4:
        drawn_in_alpha = np.stack([np.full_like(samples, top)] * len(colours) + [samples], -1)
        np.testing.assert_array_equal(pixels(png(drawn_in_alpha, depth, colour_type)), expected)
    else:
        for key in np.unique(samples).tolist():
            hidden = decode(png(opaque, depth, colour_type, [key] * len(colours)), (0, 99, 0))
            np.testing.assert_array_equal(hidden.getchannel("G"), np.where(samples == key, 99, expected))


@pytest.mark.parametrize(("file_format", "transparency"), [("PNG", 1), ("PNG", bytes([255, 0])), ("GIF", 1)])
def test_transparent_palette_entries_take_the_background(file_format, transparency):
    picture = Image.fromarray(np.eye(4, dtype=np.uint8)).convert("P")
    picture.putpalette([10, 20, 90, 200, 200, 200])
    decoded = np.asarray(decode(encoded(picture, file_format, transparency=transparency), (1, 2, 3)))
    assert (decoded[0, 0].tolist(), decoded[0, 1].tolist()) == ([1, 2, 3], [10, 20, 90])


@pytest.mark.parametrize(
    ("file_format", "values"),
    [
        ("TIFF", GREY.astype("<u2") * 257),
        ("TIFF", (GREY.astype(int) * 257).astype(">u2")),
        ("TIFF", GREY.astype(np.float32) / 255),
        ("TIFF", (GREY / 255 * (2**31 - 1)).astype(np.int32)),
        ("PPM", GREY.astype("<u2") * 257),
    ],
)
def test_deep_greys_are_scaled(file_format, values):
    np.testing.assert_array_equal(pixels(encoded(Image.fromarray(values), file_format)), GREY)


@pytest.mark.parametrize("values", [GREY.astype(np.float32), GREY.astype(np.int32), np.full((4, 4), np.nan, "f")])
def test_a_deep_image_of_unclear_scale_is_refused(values):
    with pytest.raises(InvalidInputError, match="ambiguous"):
        decode(encoded(Image.fromarray(values), "TIFF"))


@pytest.mark.parametrize("file_format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_the_first_frame_counts(file_format):
    second = [Image.fromarray(255 - GREY)]
    data = encoded(Image.fromarray(GREY), file_format, save_all=True, append_images=second, lossless=True)
    np.testing.assert_array_equal(pixels(data), GREY)


@pytest.mark.parametrize("size", [(8001, 8000), (10_000, 10_000), (20_000, 20_000), (40_000, 1)])
def test_too_many_pixels_are_refused_from_the_header(size):
    with pytest.raises(TooLargeError, match="megapixels"):
        decode(png(GREY, 8, 0, size=size))


def test_each_kind_of_bad_file_has_its_error():
    for data, error in [
        (b"", InvalidInputError),
        (b"<html>Not found</html>", UnsupportedMediaError),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", UnsupportedMediaError),
        (SEVEN.read_bytes()[:20], InvalidInputError),
        (SEVEN.read_bytes()[:120], InvalidInputError),
        (encoded(Image.fromarray(GREY), "JPEG")[:-60], InvalidInputError),
        (bytes(MAX_BYTES + 1), TooLargeError),
    ]:
        with pytest.raises(error):
            decode(data)


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "HEIF", "PPM"])
def test_a_damaged_file_gives_pixels_or_a_refusal(file_format):
    whole = encoded(Image.fromarray(GREY), file_format)

    @given(st.lists(st.tuples(st.integers(0, len(whole) - 1), st.integers(0, 255)), max_size=4), st.integers(0, 40))
    def check(changes, cut):
        data = bytearray(whole)
        for position, value in changes:
            data[position] = value
        try:
            assert DIGIT.from_bytes(bytes(data[: len(data) - cut])).shape == (1, 28, 28)
        except ColorfastError as error:
            assert error.status in (400, 413, 415)

    check()


def ink(level):
    return Image.fromarray(np.stack([np.full_like(GREY, level), GREY], -1))


@pytest.mark.parametrize("file_format", ["PNG", "WEBP", "TIFF", "GIF"])
@pytest.mark.parametrize(("level", "background"), [(0, 0), (26, 0), (255, 255)])
def test_content_that_vanishes_into_the_background_is_refused(file_format, level, background):
    data = encoded(ink(level).convert("RGBA"), file_format, lossless=True)
    with pytest.raises(InvalidInputError, match="vanishes into the background"):
        decode(data, (background,) * 3)
    assert np.ptp(decode(data, (255 - background,) * 3)) > 200


def test_a_pillow_image_whose_content_vanishes_is_refused_too(classifier):
    with pytest.raises(InvalidInputError, match="vanishes into the background"):
        classifier.classify(ink(0))


def test_a_picture_that_is_blank_or_faint_in_itself_is_decoded():
    assert not pixels(encoded(Image.new("RGBA", (28, 28)))).any()
    np.testing.assert_array_equal(pixels(encoded(Image.fromarray(GREY // 16).convert("RGBA"))), GREY // 16)


@pytest.mark.parametrize(("magic", "channels"), [(b"P5", 1), (b"P6", 3)])
@pytest.mark.parametrize("white", [100, 1023, 4095, 65535])
def test_a_ppm_of_any_depth_is_scaled(magic, channels, white):
    samples = np.rint(np.tile(GREY, (20, 20)) / 255 * white)
    stored = samples.repeat(channels).astype(">u2" if white > 255 else "u1")
    decoded = decode(b"%s 560 560 %d\n%s" % (magic, white, stored.tobytes()))
    np.testing.assert_allclose(decoded.convert("L"), samples / white * 255, atol=0.501)
