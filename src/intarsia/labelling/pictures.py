"""Images of any depth and any bands, as pictures that a browser can show."""

from collections.abc import Sequence

import numpy as np

from intarsia.classes import Array
from intarsia.errors import IntarsiaError
from intarsia.imaging.drawing import thumbnail
from intarsia.imaging.transforms import subsample, to_rgb8
from intarsia.imaging.write import jpeg_bytes, png_bytes

MOST_LOSSLESS_PIXELS = 2_000_000  # a larger picture is sent as a JPEG, which a browser decodes sooner
JPEG_QUALITY = 95
THUMBNAIL_SIDE = 112


def picture(image: Array, bands: Sequence[int], stretch: bool) -> tuple[bytes, str]:
    """A picture at the image's own size, and its media type.

    Args:
        image: (H, W, bands) pixels. Those deeper than 8 bits are always stretched.
        bands: Which bands to show as red, green and blue. If empty, the first three, or the first as grey.
        stretch: Whether to give each band the whole range of brightness.
    """
    if not all(0 <= band < image.shape[2] for band in bands):
        raise IntarsiaError(f"The image has {image.shape[2]} band(s).")
    shown = image[..., list(bands)] if bands else image
    if stretch:
        count = 3 if shown.shape[2] >= 3 else 1
        shown = np.dstack([to_rgb8(shown[..., band, None].astype(np.float32))[..., 0] for band in range(count)])
    rgb = to_rgb8(shown)
    if rgb.shape[0] * rgb.shape[1] <= MOST_LOSSLESS_PIXELS:
        return png_bytes(rgb), "image/png"
    return jpeg_bytes(rgb, JPEG_QUALITY), "image/jpeg"


def small_picture(image: Array) -> bytes:
    """A JPEG for the list of images.

    Args:
        image: (H, W, bands) pixels.
    """
    coarse = np.ascontiguousarray(subsample(image, 2 * THUMBNAIL_SIDE)[..., :3])
    return jpeg_bytes(thumbnail(coarse, THUMBNAIL_SIDE))
