import struct
import zlib

import numpy as np
from PIL import Image


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(samples, depth, colour_type, transparent=None, size=None):
    """Pillow cannot write most of PNG's depths."""
    rows = samples.reshape(len(samples), -1).astype(">u2")
    bits = np.unpackbits(rows.view(np.uint8), axis=1).reshape(*rows.shape, 16)[..., 16 - depth :]
    data = np.pad(np.packbits(bits.reshape(len(rows), -1), axis=1), ((0, 0), (1, 0)))
    header = struct.pack(">IIBBBBB", *(size or samples.shape[1::-1]), depth, colour_type, 0, 0, 0)
    key = chunk(b"tRNS", struct.pack(f">{len(transparent)}H", *transparent)) if transparent else b""
    body = chunk(b"IHDR", header) + key + chunk(b"IDAT", zlib.compress(data.tobytes())) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + body


def save(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (5 + len(name), 9), "white").save(root / name, "JPEG" if "jp" in name.lower() else "PNG")


def listing(dataset):
    return sorted(
        (item.name, dataset.class_names[label]) for item, label in zip(dataset.items, dataset.labels, strict=True)
    )
