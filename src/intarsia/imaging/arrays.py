"""Images and masks that a program holds: NumPy arrays, torch tensors and PIL images. torch is never imported."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from intarsia.classes import Array
from intarsia.errors import FileError
from intarsia.imaging.masks import RawMask, as_raw_mask
from intarsia.imaging.npy import NUMBER_KINDS, mask_bands
from intarsia.imaging.raster import Raster
from intarsia.imaging.read import orientation_of, picture_values, require_size, upright

USUAL_BANDS = 4
FEWEST_COLUMNS = 16  # an array of 4 rows or fewer with so many bands is an image with its bands first
ROUNDING = 0.002  # of an 8-bit level: the most that arithmetic in float32 moves a value


@dataclass(frozen=True)
class Scaling:
    """A usual way to turn 8-bit pixels into floats: `(pixels / 255 - mean) / std`.

    Args:
        mean: One number, or one for each band.
        std: Likewise.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def apply(self, pixels: Array) -> Array:
        """The floats of an 8-bit image.

        Args:
            pixels: (H, W, bands) uint8.
        """
        return ((pixels / 255 - self.mean) / self.std).astype(np.float32)

    def undo(self, floats: Array, tolerance: float = ROUNDING) -> Array | None:
        """The 8-bit image that gives some floats, or None if there is none.

        Args:
            floats: (H, W, bands) float32.
            tolerance: How far a value may lie from a whole level.
        """
        if len(self.mean) not in (1, floats.shape[2]):
            return None
        levels = (floats * np.array(self.std, np.float32) + np.array(self.mean, np.float32)) * 255
        whole = np.rint(levels).clip(0, 255)
        return whole.astype(np.uint8) if np.abs(levels - whole).max() <= tolerance else None


ZERO_TO_ONE = Scaling(mean=(0,), std=(1,))
SCALINGS = (
    ZERO_TO_ONE,
    Scaling(mean=(0,), std=(1 / 255,)),  # from 0 to 255
    Scaling(mean=(0.5,), std=(0.5,)),  # from -1 to 1
    Scaling(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),  # ImageNet's
)


def as_8_bit(floats: Array, scalings: Iterable[Scaling] = SCALINGS) -> Array | None:
    """Floats for a model of 8-bit images: the picture that they were scaled from, or None if that is unclear.

    Args:
        floats: (H, W, bands) float32.
        scalings: Those to try, in order.
    """
    for scaling in scalings:
        pixels = scaling.undo(floats)
        if pixels is not None:
            return pixels
    return ZERO_TO_ONE.undo(floats, tolerance=0.5)  # resizing or jitter leaves values between the levels


def is_tensor(value: object) -> bool:
    """Whether a value is a torch tensor.

    Args:
        value: Anything.
    """
    return hasattr(value, "detach") and hasattr(value, "numpy")


def decoded(value: Any, name: str) -> tuple[Array, Array | None]:
    """The values of an image or a mask, with two or three axes, and their palette if they are indices.

    Args:
        value: An array, a tensor or a PIL image.
        name: What messages call it.
    """
    if isinstance(value, Image.Image):
        values, palette = picture_values(value)
        return upright(values, orientation_of(value)), palette
    if is_tensor(value):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()  # NumPy has no bfloat16
    if not isinstance(value, np.ndarray) or value.dtype.kind not in NUMBER_KINDS:
        raise FileError(name, f"is a {type(value).__name__}, not an array of numbers, a tensor or a PIL image.")
    if value.ndim not in (2, 3) or value.size == 0:
        raise FileError(name, f"has the shape {value.shape}. Give (height, width) or (height, width, bands).")
    return value, None


def raster_of(image: Any, name: str, *, size: tuple[int, ...] | None = None) -> Raster:
    """An image's pixels. Its bands may come first or last, and are the axis that `size` or their fewness shows.

    Args:
        image: An array, a tensor or a PIL image.
        name: What messages call it.
        size: Its height and width, if they are known.
    """
    if isinstance(image, Image.Image) and image.mode == "RGBA":
        image = image.convert("RGB")
    values, palette = decoded(image, name)
    if values.ndim == 3:
        fits_bands_first = values.shape[1:] == size
        fits_bands_last = values.shape[:2] == size
        if fits_bands_first == fits_bands_last:
            first, _, last = values.shape
            fits_bands_first = first <= last if is_tensor(image) else first <= USUAL_BANDS < FEWEST_COLUMNS <= last
        if fits_bands_first and not isinstance(image, Image.Image):
            values = values.transpose(1, 2, 0)
    require_size(name, *values.shape)
    return Raster.of(np.ascontiguousarray(values), palette)


def raw_mask_of(mask: Any, name: str) -> RawMask:
    """A mask's values, which may be class numbers, booleans, one-hot channels or RGB colours.

    Args:
        mask: An array, a tensor or a PIL image.
        name: What messages call it.
    """
    values, palette = decoded(mask, name)
    if values.dtype.kind == "f" and (np.nan_to_num(values) % 1).any():
        cause = "holds fractions, not class numbers. A mask must not be scaled, as ToTensor does, or interpolated."
        raise FileError(name, cause)
    values = mask_bands(values.astype(np.uint8) if values.dtype == bool else values, name)
    if values.dtype.kind in "iu" and 0 <= values.min() <= values.max() <= 255:
        values = values.astype(np.uint8)
    return as_raw_mask(values, name, palette)
