"""Arrays to the bytes of image files."""

import struct

import cv2
import numpy as np
from isal import isal_zlib

from intarsia.classes import Array

PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
PNG_PALETTE_TYPE, PNG_UP_FILTER = 3, 2
ROWS_BYTES = 1 << 20
JPEG_LONGEST_SIDE = 65_500


def png_bytes(values: Array, palette: Array | None = None, text: dict[str, str] | None = None) -> bytes:
    """An 8- or 16-bit PNG. Built here to deflate with ISA-L, several times faster than the zlib in image libraries."""
    height, width, bands = np.atleast_3d(values).shape
    rows = np.ascontiguousarray(values, values.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    colour_type = PNG_COLOUR_TYPES[bands] if palette is None else PNG_PALETTE_TYPE
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, 8 * values.itemsize, colour_type, 0, 0, 0))]
    if palette is not None:
        chunks.append((b"PLTE", palette.tobytes()))
    chunks += [(b"tEXt", f"{key}\0{value}".encode("latin-1")) for key, value in (text or {}).items()]

    deflate, step = isal_zlib.compressobj(1), max(1, ROWS_BYTES // rows.shape[1])
    for top in range(0, height, step):
        block = rows[top : top + step]
        filtered = np.empty((len(block), rows.shape[1] + 1), np.uint8)
        filtered[:, 0] = PNG_UP_FILTER
        filtered[0, 1:] = block[0] - rows[top - 1] if top else block[0]
        np.subtract(block[1:], block[:-1], out=filtered[1:, 1:])
        chunks.append((b"IDAT", deflate.compress(filtered.data) + (deflate.flush() if top + step >= height else b"")))
    chunks.append((b"IEND", b""))

    parts = [b"\x89PNG\r\n\x1a\n"]
    for kind, body in chunks:
        checksum = isal_zlib.crc32(body, isal_zlib.crc32(kind))
        parts += [struct.pack(">I", len(body)), kind, body, struct.pack(">I", checksum)]
    return b"".join(parts)


def jpeg_bytes(rgb: Array, quality: int = 90) -> bytes:
    """A JPEG, shrunk only if a side is longer than the format allows."""
    if (excess := max(rgb.shape) / JPEG_LONGEST_SIDE) > 1:
        rgb = cv2.resize(rgb, (max(1, int(rgb.shape[1] / excess)), max(1, int(rgb.shape[0] / excess))))
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()
