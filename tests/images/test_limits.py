import struct
import zlib

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from colorfast.errors import TooLargeError
from colorfast.images.decode import decode
from colorfast.images.limits import MAX_PIECES, MAX_SCANS, MAX_SIDE, MAX_SLOW_SIZE
from tests.images.support import chunk
from tests.support import encoded

PICTURE = Image.linear_gradient("L").resize((16, 16))
PNG = encoded(PICTURE)
JPEG = encoded(PICTURE, "JPEG", progressive=True)
SCAN = b"\xff\xda"


def with_scans(count, side=16):
    """The last scan is repeated, and the header claims `side` pixels a side."""
    size = JPEG.index(b"\xff\xc2") + 5
    jpeg = JPEG[:size] + struct.pack(">HH", side, side) + JPEG[size + 4 : -2]
    return jpeg + jpeg[jpeg.rindex(SCAN) :] * (count - jpeg.count(SCAN)) + JPEG[-2:]


def tiff(part, count=1, compression=1, tile=None):
    """A grey picture of 16 x 16, whose `count` strips or tiles are all the same bytes."""
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: 16, 257: 16, 258: 8, 259: compression, 262: 1})
    if tile:
        tags.update({322: tile, 323: tile, 324: (1024,) * count, 325: (len(part),) * count})
        return (b"II*\0\x08\0\0\0" + tags.tobytes(8)).ljust(1024, b"\0") + part
    tags.update({273: (0,) * count, 279: (len(part),) * count})  # Pillow counts these offsets from the tags' end.
    return b"II*\0\x08\0\0\0" + tags.tobytes(8) + part


def run_length_bmp(side, runs):
    header = struct.pack("<IiiHHIIiiII", 40, side, side, 1, 8, 1, len(runs), 0, 0, 2, 0) + bytes(4) + b"\xff\xff\xfe\0"
    return b"BM" + struct.pack("<III", 0, 0, 14 + len(header)) + header + runs


COSTLY = {
    "repeated scans": (lambda: with_scans(MAX_SCANS + 1), "scans than the limit of 100"),
    "fewer scans of many pixels": (lambda: with_scans(21, 8000), "scans than the limit of 20"),
    "arithmetic scans": (
        lambda: with_scans(6, 8000).replace(b"\xff\xc2", b"\xff\xca", 1),
        "scans than the limit of 2 ",
    ),
    "scans in a TIFF": (lambda: tiff(with_scans(MAX_SCANS + 1), compression=7), "scans"),
    "JPEG padding": (lambda: JPEG[:2] + b"\xff" * MAX_PIECES + JPEG[2:], "300,000 pieces"),
    "empty PNG chunks": (lambda: PNG[:33] + chunk(b"IDAT", b"") * MAX_PIECES + PNG[33:], "pieces"),
    "PNG chunks at the end": (lambda: PNG[:-12] + chunk(b"abCd", b"") * MAX_PIECES + PNG[-12:], "pieces"),
    "PNG profiles": (lambda: PNG[:33] + chunk(b"iCCP", b"a\0\0" + zlib.compress(bytes(10**6))) * 257 + PNG[33:], "256"),
    "GIF comments": (lambda: b"GIF89a\1\0\1\0\0\0\0!\xfe" + b"\1a" * MAX_PIECES, "pieces"),
    "a PPM comment": (lambda: b"P5 #" + b"a" * MAX_PIECES + b"\n1 1 255 a", "pieces"),
    "a PPM in text": (lambda: b"P2 1 1 255 " + b"#\n" * MAX_SLOW_SIZE + b"0", "4 MiB"),
    "a run-length BMP": (lambda: run_length_bmp(8000, b"\0\1"), "4 megapixels"),
    "countless strips": (lambda: tiff(bytes(256), MAX_PIECES // 2), "values in its tags"),
    "strips that share bytes": (lambda: tiff(bytes(2**20), 100), "64 MiB in all"),
    "vast tiles": (lambda: tiff(zlib.compress(b"a"), 3, compression=8, tile=8000), "128 megapixels"),
}


@pytest.mark.parametrize("case", COSTLY)
def test_a_costly_file_is_refused_by_its_limit(case):
    make, words = COSTLY[case]
    with pytest.raises(TooLargeError, match=words):
        decode(make())


def test_files_within_the_limits_are_decoded():
    assert decode(with_scans(MAX_SCANS)).size == (16, 16)
    assert decode(encoded(PICTURE.convert("CMYK"), "JPEG", progressive=True)).size == (16, 16)
    for data in (tiff(PICTURE.tobytes()), tiff(PICTURE.tobytes(), tile=16), encoded(PICTURE, "TIFF", big_tiff=True)):
        np.testing.assert_array_equal(decode(data), PICTURE)
    assert np.asarray(decode(run_length_bmp(400, (b"\1\1" * 400 + b"\0\0") * 400))).all()


def test_a_video_after_a_photo_does_not_count_as_scans():
    video = np.random.default_rng(0).bytes(2**24)
    assert video.count(SCAN) > MAX_SCANS
    assert decode(JPEG + video).size == (16, 16)


def test_the_tallest_png_may_have_a_chunk_for_each_row():
    tall = encoded(Image.new("L", (1, MAX_SIDE)))
    packed = zlib.compress(b"\0\7" * MAX_SIDE, 0)
    chunks = b"".join(chunk(b"IDAT", packed[start : start + 2]) for start in range(0, len(packed), 2))
    assert decode(tall[:33] + chunks + tall[-12:]).getextrema() == (7, 7)


def test_turning_a_picture_upright_leaves_its_other_exif_tags_unread():
    orientation, unwritable = struct.pack("<HHLL", 274, 3, 1, 6), struct.pack("<HHL4s", 282, 2, 4, b"abc")
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + orientation + unwritable + bytes(4)
    assert decode(encoded(Image.new("L", (2, 3)), exif=exif)).size == (3, 2)
