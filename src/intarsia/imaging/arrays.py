"""Images and masks that a program holds: NumPy arrays, torch tensors and PIL images. torch is never imported."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from intarsia.classes import Array
from intarsia.errors import FileError
from intarsia.imaging.masks import RawMask, as_raw_mask
from intarsia.imaging.npy import NUMBER_KINDS, mask_bands
from intarsia.imaging.raster import Raster
from intarsia.imaging.read import orientation_of, picture_values, require_size, upright
from intarsia.utils.array_file import ArrayFile

USUAL_BANDS = 4
FEWEST_COLUMNS = 16  # an array of 4 rows or fewer with so many bands is an image with its bands first


def holds_floats(image: Any) -> bool:
    """Whether an image is an array or a tensor of floats.

    Args:
        image: An array, a tensor or a PIL image.
    """
    if is_tensor(image):
        return image.is_floating_point()
    return isinstance(image, np.ndarray) and image.dtype.kind == "f"


def is_tensor(value: object) -> bool:
    """Whether a value is a torch tensor.

    Args:
        value: Anything.
    """
    return hasattr(value, "detach") and hasattr(value, "numpy")


def snapshot(value: Any) -> Any:
    """A copy of an array, a tensor or a PIL image, or of a list of them. Anything else is returned as it is.

    Args:
        value: What its owner may go on to change.
    """
    if is_tensor(value):
        return value.detach().clone()
    if isinstance(value, list) or type(value) is tuple:
        return [snapshot(item) for item in value]
    if isinstance(value, np.ndarray | Image.Image):
        with suppress(OSError):  # a picture that cannot be read is reported when its turn comes
            return value.copy()
    return value


def decoded(value: Any, name: str) -> tuple[Array, Array | None]:
    """The values of an image or a mask, with two or three axes, and their palette if they are indices.

    Args:
        value: An array, a tensor or a PIL image.
        name: What messages call it.
    """
    if isinstance(value, Image.Image):
        try:
            values, palette = picture_values(value)
        except OSError as error:
            raise FileError(name, f"cannot be read: {error}.") from None
        return upright(values, orientation_of(value)), palette
    if is_tensor(value):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()  # NumPy has no bfloat16
    if not isinstance(value, np.ndarray) or value.dtype.kind not in NUMBER_KINDS:
        raise FileError(name, f"is a {type(value).__name__}, not an array of numbers, a tensor or a PIL image.")
    if value.ndim not in (2, 3) or value.size == 0:
        raise FileError(name, f"has the shape {value.shape}. Give (height, width) or (height, width, bands).")
    return value, None


def raster_of(image: Any, name: str, *, size: tuple[int, ...] | None = None, bands: int | None = None) -> Raster:
    """An image's pixels. Its bands may come first or last.

    Args:
        image: An array, a tensor or a PIL image.
        name: What messages call it.
        size: Its height and width, if they are known.
        bands: How many bands it should have, if that is known.
    """
    if isinstance(image, Image.Image) and image.mode == "RGBA":
        image = image.convert("RGB")
    values, palette = decoded(image, name)
    if values.ndim == 3 and not isinstance(image, Image.Image) and _has_bands_first(image, size, bands):
        values = values.transpose(1, 2, 0)
    require_size(name, *values.shape)
    return Raster.of(np.ascontiguousarray(values), palette)


def _has_bands_first(image: Any, size: tuple[int, ...] | None, bands: int | None) -> bool:
    """What is known of the image decides, and failing that, the bands are the axis that is short."""
    first, middle, last = image.shape
    fits_first = (middle, last) == size or first == bands
    fits_last = (first, middle) == size or last == bands
    if fits_first != fits_last:
        return fits_first
    return first <= last if is_tensor(image) else first <= USUAL_BANDS and last >= FEWEST_COLUMNS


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
    if 0 <= values.min() <= values.max() <= 255:
        values = values.astype(np.uint8)
    if values.ndim == 3 and len(values) == 3 and values.shape[2] > USUAL_BANDS:  # colours, with their bands first
        values = values.transpose(1, 2, 0)
    return as_raw_mask(mask_bands(values, name), name, palette)


def kept_mask(mask: RawMask, file: ArrayFile) -> Callable[[], RawMask]:
    """Move a mask out of memory, and give the function that reads it back.

    Args:
        mask: What `raw_mask_of` gave.
        file: Takes its values.
    """
    read_values = file.keep(mask.values)
    blank = replace(mask, values=np.empty(0), see_through=None)
    return lambda: replace(blank, values=read_values())
