"""What an image file may cost to decode, judged before the work is done.

Bytes and pixels do not bound that cost: most formats let a small file repeat a costly step, or come in countless
tiny pieces that Pillow reads one by one in Python.
"""

import math
import re
import struct
from io import BytesIO

from PIL import ImageFile, TiffImagePlugin

from colorfast.errors import TooLargeError

MAX_PIXELS = 64_000_000
MAX_SIDE = 32_768
MAX_PIECES = 300_000
"""Reads of a file, or values in a TIFF's tags. A PNG of the greatest height with a chunk a row takes 100,000 reads."""
MAX_SCANS = 100
MAX_SCANS_AT_FULL_SIZE = 20
"""A progressive JPEG has about 10 scans, or 18 in CMYK, and each passes over the whole picture."""
ARITHMETIC_SCAN_COST = 8
MAX_PACKED_CHUNKS = 256
"""Pillow unpacks up to 1 MiB from each of a PNG's compressed texts and profiles."""
MAX_TIFF_PART_BYTES = 64 * 2**20
"""Of all the strips or tiles, with bytes that several share counted each time."""
MAX_SLOW_SIZE = 4 * 2**20
"""Bytes, and pixels, of the two variants whose pixels Pillow decodes in Python."""

PIXEL_LIMIT = f"the limit is {MAX_PIXELS // 10**6} megapixels and {MAX_SIDE:,} pixels a side; scale the image down"

# libjpeg accepts only these headers. They are too long to occur by chance, so the file need not be parsed.
_SCAN = re.compile(rb"\xff\xda\x00(?:\x08\x01|\x0a\x02|\x0c\x03|\x0e\x04)")
_ARITHMETIC_FRAME = re.compile(rb"\xff[\xc9\xca]\x00(?:\x0b\x08....\x01|\x11\x08....\x03|\x14\x08....\x04)", re.DOTALL)
_SLOW_DECODERS = {"ppm_plain": "a PPM in text form", "bmp_rle": "a run-length BMP"}
_TIFF_BYTE_TYPES = (1, 2, 7)
_TIFF_OFFSETS = (TiffImagePlugin.STRIPOFFSETS, TiffImagePlugin.TILEOFFSETS)
_TIFF_LENGTHS = (TiffImagePlugin.STRIPBYTECOUNTS, TiffImagePlugin.TILEBYTECOUNTS)


class MeteredFile(BytesIO):
    """An image file to give to Pillow, which refuses to be read in too many pieces."""

    def __init__(self, data: bytes) -> None:
        if data.startswith(b"\x89PNG") and sum(map(data.count, (b"iCCP", b"zTXt", b"iTXt"))) > MAX_PACKED_CHUNKS:
            raise _too_costly(f"more compressed texts and profiles than the limit of {MAX_PACKED_CHUNKS}")
        if data.startswith(tuple(TiffImagePlugin.PREFIXES)) and _tiff_values(data) > MAX_PIECES:
            raise _too_costly(f"more values in its tags than the limit of {MAX_PIECES:,}")
        super().__init__(data)
        self._data, self._reads_left = data, MAX_PIECES

    def read(self, size: int | None = -1, /) -> bytes:
        self._reads_left -= 1
        if self._reads_left < 0:
            raise _too_costly(f"more chunks, markers and padding than the limit of {MAX_PIECES:,} pieces")
        return super().read(size)

    def admit(self, image: ImageFile.ImageFile, max_pixels: int) -> None:
        """Refuses the image that was opened from this file, unless its pixels can be decoded within the limits."""
        pixels = image.width * image.height
        if pixels > max_pixels or max(image.size) > MAX_SIDE:
            raise TooLargeError(f"the image is {image.width} x {image.height} pixels; {PIXEL_LIMIT}")
        if image.format in ("JPEG", "MPO"):
            _check_scans(self._data, pixels)
        elif isinstance(image, TiffImagePlugin.TiffImageFile):
            _check_tiff_parts(image, self._data, max_pixels)
        elif image.tile and (variant := _SLOW_DECODERS.get(image.tile[0].codec_name)):
            if max(pixels, len(self._data)) > MAX_SLOW_SIZE:
                size = MAX_SLOW_SIZE // 2**20
                raise TooLargeError(f"the limit for {variant} is {size} MiB and {size} megapixels; save it as PNG")
            self._reads_left += len(self._data)


def _check_scans(jpeg: bytes, pixels: int) -> None:
    cost = max(pixels, 1) * (ARITHMETIC_SCAN_COST if _ARITHMETIC_FRAME.search(jpeg) else 1)
    limit = min(MAX_SCANS, MAX_SCANS_AT_FULL_SIZE * MAX_PIXELS // cost)
    if any(number >= limit for number, _ in enumerate(_SCAN.finditer(jpeg))):
        raise _too_costly(f"more JPEG scans than the limit of {limit} for its size")


def _tiff_values(data: bytes) -> int:
    """How many Python objects Pillow may make of the first directory, which it does before a caller can look."""
    order = "<" if data.startswith(b"II") else ">"
    start, length, entry = ("8xQ", "Q", "HHQ8x") if 43 in data[2:4] else ("4xL", "H", "HHL4x")  # BigTIFF, or not.
    (position,) = struct.unpack_from(order + start, data)
    (count,) = struct.unpack_from(order + length, data, position)
    if count > MAX_PIECES:
        return int(count)
    position += struct.calcsize(order + length)
    entries = struct.iter_unpack(order + entry, data[position : position + count * struct.calcsize(order + entry)])
    return sum(
        size for tag, kind, size in entries if kind not in _TIFF_BYTE_TYPES or tag in _TIFF_OFFSETS + _TIFF_LENGTHS
    )


def _check_tiff_parts(image: TiffImagePlugin.TiffImageFile, data: bytes, max_pixels: int) -> None:
    """Strips and tiles are decoded whole, though they may overhang the picture, repeat it, or share their bytes."""
    tags = image.tag_v2
    width, height = tags[TiffImagePlugin.IMAGEWIDTH], tags[TiffImagePlugin.IMAGELENGTH]
    part_width = tags.get(TiffImagePlugin.TILEWIDTH, width)
    part_height = tags.get(TiffImagePlugin.TILELENGTH, min(tags.get(TiffImagePlugin.ROWSPERSTRIP, height), height))
    planes = len(image.getbands()) if tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2 else 1
    offsets, lengths = (
        [value for tag in pair for value in tags.get(tag, ())] for pair in (_TIFF_OFFSETS, _TIFF_LENGTHS)
    )
    covered = math.ceil(len(offsets) / planes) * part_width * part_height
    if covered > 2 * max_pixels or sum(lengths) > MAX_TIFF_PART_BYTES:
        raise _too_costly(
            f"strips or tiles beyond the limit of {2 * MAX_PIXELS // 10**6} megapixels and "
            f"{MAX_TIFF_PART_BYTES // 2**20} MiB in all"
        )
    if "jpeg" in image.info["compression"]:
        for offset, length in zip(offsets, lengths or [len(data)], strict=False):
            _check_scans(data[offset : offset + length], covered)


def _too_costly(what: str) -> TooLargeError:
    return TooLargeError(f"the image has {what}; save it again with an ordinary program")
