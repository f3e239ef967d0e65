"""The one image decoder: bytes to an upright, opaque, 8-bit picture."""

from typing import cast

import numpy as np
import pillow_heif
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from colorfast.errors import ColorfastError, InvalidInputError, TooLargeError, UnsupportedMediaError
from colorfast.images.limits import MAX_PIXELS, PIXEL_LIMIT, MeteredFile

MAX_BYTES = 32 * 2**20

# An allow-list, because Pillow also opens formats such as EPS by running another program.
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "PPM")

Colour = tuple[int, int, int]

VANISHED_CONTRAST = 32
"""Of 255. Content that stands out from the background by no more than this is as good as lost."""

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
Image.init()


def decode(
    data: bytes, background: Colour = (0, 0, 0), at_least: int | None = None, max_pixels: int = MAX_PIXELS
) -> Image.Image:
    """The first frame of `data` in mode L or RGB, with `background` behind its transparent parts.

    With `at_least`, a JPEG may be decoded at a reduced scale that leaves both sides that long.
    """
    if not data:
        raise InvalidInputError("the image is empty: it has no bytes")
    if len(data) > MAX_BYTES:
        raise TooLargeError(f"the image is larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        image = Image.open(file := MeteredFile(data), formats=FORMATS)
        file.admit(image, max_pixels)
        if image.tile and image.tile[0].codec_name == "ppm":
            return normalise(_scaled_ppm(image, data), background)
        if at_least:
            image.draft(None, (at_least, at_least))
        _rescale_colour_key(image)
        return normalise(image, background)
    except ColorfastError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise TooLargeError(f"the image has too many pixels; {PIXEL_LIMIT}") from error
    except UnidentifiedImageError as error:
        raise _unidentified(data) from error
    except Exception as error:  # Pillow's plug-ins raise a dozen unrelated types on damaged files.
        raise InvalidInputError(f"the image is damaged or cut off ({error}); send the whole file") from error


def normalise(image: Image.Image, background: Colour) -> Image.Image:
    """`image` upright, opaque and in mode L or RGB. It may be turned in place."""
    # Pillow keeps what it has parsed. Without the raw EXIF it does not write all tags out again, at any cost.
    image.getexif()
    for name in ("exif", "Raw profile type exif"):
        image.info.pop(name, None)
    ImageOps.exif_transpose(image, in_place=True)
    return _flatten(_to_eight_bits(image), background)


def _unidentified(data: bytes) -> ColorfastError:
    for name in FORMATS:
        accepts = Image.OPEN[name][1]
        if accepts and len(data) >= 4 and accepts(data[:16]):
            return InvalidInputError(f"the {name} image is damaged, cut off or of a variant that cannot be read")
    return UnsupportedMediaError(f"the data is not an image in a supported format ({', '.join(FORMATS)})")


def _rescale_colour_key(image: ImageFile.ImageFile) -> None:
    """Pillow brings a 16-bit colour PNG's samples to 8 bits, but leaves its transparent colour at 16."""
    if "transparency" in image.info and image.format == "PNG" and image.tile[0].args == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in image.info["transparency"])


def _scaled_ppm(image: ImageFile.ImageFile, data: bytes) -> Image.Image:
    """A binary PPM whose white is not 255, as from a 12-bit camera. Pillow would read it pixel by pixel in Python."""
    _, _, offset, arguments = image.tile[0]
    white, count = int(cast(tuple[str, int], arguments)[1]), image.width * image.height * len(image.getbands())
    levels = np.rint(np.minimum(np.arange(2**16) / white, 1) * 255).astype(np.uint8)
    samples = levels[np.frombuffer(data, ">u2" if white > 255 else "u1", count, offset)]
    return Image.frombytes("L" if image.mode == "I" else image.mode, image.size, samples.tobytes())


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep greys. Pillow's own conversion clips them at 255, which turns most pictures white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    if image.mode == "F":
        white = 1.0
    else:
        bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, (16,))[0]
        signed = tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0] == 2
        white = 2.0 ** (bits - signed) - 1
        values = values.view(np.uint32) if bits == 32 and not signed else values
    low, high = values.min(), values.max()
    # Programs put 8- and 16-bit values in 32-bit files, which would come out black at the file's full scale.
    if not (low >= 0 and high <= white) or (white > 2**16 and 0 < high < 2**16):
        raise InvalidInputError(
            f"the image's samples run from {low:g} to {high:g} where its type runs from 0 to {white:g}, "
            "so its scale is ambiguous; save it with 8 or 16 unsigned bits, or as floats from 0 to 1"
        )
    grey = Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
    if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0:
        grey = ImageOps.invert(grey)
    if (key := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != key).convert("L"))
    return grey


def _flatten(image: Image.Image, background: Colour) -> Image.Image:
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        canvas = Image.new("RGB", image.size, background)
        canvas.paste(layer, mask=layer)
        if _contrast(canvas) <= VANISHED_CONTRAST and _contrast(layer) > 4 * VANISHED_CONTRAST:
            raise InvalidInputError(
                f"the image's content vanishes into the background colour {tuple(background)} that is put behind its "
                "transparent parts; draw it in another colour, or send it without transparency"
            )
        return canvas
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _contrast(image: Image.Image) -> int:
    """The widest range of values in any one of several bands."""
    return int(np.ptp(image.getextrema(), axis=1).max())
