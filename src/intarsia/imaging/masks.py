"""The one mask reader. It gives a file's raw values, and `data.labels.mapping` says what they mean in a dataset."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from intarsia.classes import Array
from intarsia.errors import FileError, memory_for
from intarsia.imaging.npy import read_npy_mask
from intarsia.imaging.raster import black_and_white, find_missing, wholly_missing
from intarsia.imaging.read import is_image_name, open_image
from intarsia.imaging.transforms import BANDS_WITH_ALPHA, is_grey

NAMES_KEY = "intarsia.classes"  # a text chunk in our predicted masks, so that `score` can match classes by name
GREY_TO_COLOUR = 0x010101  # a grey level times this is its packed colour
PACKING_WEIGHTS = (1 << 16, 1 << 8, 1)  # of red, green and blue
NO_DATA = -1  # the raw value of a pixel without data. Every negative value is void.
NPY_SUFFIX = ".npy"
MOST_VALUES_KEPT = 1024
BLOCK_PIXELS = 1 << 22  # counting a block at a time bounds the size of its temporary arrays


def run_length_encode(values: Array) -> tuple[Array, Array]:
    """The value and the length of each stretch of equal pixels. Masks have few, so this is the fast way to count.

    Args:
        values: An array of any shape, which is read row by row.
    """
    flat = values.reshape(-1)
    changes = (flat[1:] != flat[:-1]).nonzero()[0] + 1
    edges = np.concatenate(([0], changes, [flat.size]))
    starts = edges[:-1]
    ends = edges[1:]
    return flat[starts], ends - starts


def count_values(values: Array) -> tuple[Array, Array]:
    """The distinct values, sorted, and how often each occurs, both as int64.

    Args:
        values: Whole numbers, in an array of any shape.
    """
    found, lengths = _run_length_encode_blocks(values.reshape(-1))
    if found.dtype.kind == "u" and found.itemsize <= 2:  # few enough values for a bin each, which saves a sort
        counts = np.bincount(found, weights=lengths).astype(np.int64)
        present = counts.nonzero()[0]
        return present, counts[present]
    present, positions = np.unique(found, return_inverse=True)
    counts = np.bincount(positions, weights=lengths).astype(np.int64)
    return present.astype(np.int64), counts


def _run_length_encode_blocks(flat: Array) -> tuple[Array, Array]:
    if flat.size <= BLOCK_PIXELS:
        return run_length_encode(flat)
    blocks = [run_length_encode(flat[start : start + BLOCK_PIXELS]) for start in range(0, flat.size, BLOCK_PIXELS)]
    values, lengths = zip(*blocks, strict=True)
    return np.concatenate(values), np.concatenate(lengths)


def class_counts(mask: Array, classes: int) -> Array:
    """How many pixels each class has. Void is not counted.

    Args:
        mask: Class indices, as uint8.
        classes: The number of classes.
    """
    counts = np.zeros(256, np.int64)
    present, amounts = count_values(mask)
    counts[present] = amounts
    return counts[:classes]


@dataclass(frozen=True, slots=True)
class MaskValues:
    """The distinct values of one mask, as numbers and as packed colours.

    Args:
        ids: The values as numbers, or None for an RGB file.
        colours: The same values as packed colours.
        counts: How many pixels have each value.
        shape: The mask's height and width.
        has_palette: Whether the file stores palette indices.
        lossy: Whether compression may have changed the values.
        complete: False where there were too many values, so that only the commonest are kept.
        zero_is_no_data: Whether the file declares 0 as its no-data value.
    """

    ids: Array | None
    colours: Array
    counts: Array
    shape: tuple[int, ...]
    has_palette: bool
    lossy: bool
    complete: bool
    zero_is_no_data: bool = False


@dataclass(frozen=True)
class RawMask:
    """A mask as its file stores it, before its values are mapped to classes.

    Args:
        values: (H, W) numbers, palette indices or packed colours.
        palette: The packed colour of each index, if the values are palette indices.
        is_colour: Whether the values are packed colours.
        lossy: Whether compression may have changed the values.
        zero_is_no_data: Whether the file declares 0 as its no-data value. Those pixels are left as 0, since one mask
            cannot show whether they are void or the background.
        see_through: Where some pixels are transparent or unpainted, it gives the mask with `NO_DATA` there. One mask
            cannot show whether that is meant either.
    """

    values: Array
    palette: Array | None = None
    is_colour: bool = False
    lossy: bool = False
    zero_is_no_data: bool = False
    see_through: Callable[[], RawMask] | None = None

    def seen_through(self) -> RawMask:
        """The mask with `NO_DATA` where it is transparent or unpainted."""
        return self.see_through() if self.see_through else self

    def describe(self, found: Array, counts: Array, complete: bool = True) -> MaskValues:
        """The summary of this mask, from values that have been counted already.

        Args:
            found: Its distinct values.
            counts: How many pixels have each.
            complete: Whether these are all of its values.
        """
        if self.palette is not None:
            colours = np.where(found < 0, NO_DATA, self.palette.take(found, mode="clip"))
        elif self.is_colour:
            colours = found
        else:
            colours = found * GREY_TO_COLOUR
        return MaskValues(
            ids=None if self.is_colour else found,
            colours=colours,
            counts=counts,
            shape=self.values.shape,
            has_palette=self.palette is not None,
            lossy=self.lossy,
            complete=complete,
            zero_is_no_data=self.zero_is_no_data,
        )

    def census(self) -> MaskValues:
        """Count this mask's distinct values. Of very many, only the commonest are kept."""
        found, counts = count_values(self.values)
        if len(found) <= MOST_VALUES_KEPT:
            return self.describe(found, counts)
        commonest_first = np.argsort(-counts)
        kept = np.sort(commonest_first[:MOST_VALUES_KEPT])
        return self.describe(found[kept], counts[kept], complete=False)


def is_mask_name(name: str) -> bool:
    """Whether a file's extension is one that a mask may have: an image's, or `.npy`.

    Args:
        name: The file's name or path.
    """
    return is_image_name(name) or name.lower().endswith(NPY_SUFFIX)


def read_raw_mask(path: Path | str, content: bytes | None = None, page: int | None = None) -> RawMask:
    """A mask file's values, whether it stores numbers, palette indices or colours.

    NaN, and a declared no-data value other than 0, become `NO_DATA`.

    Args:
        path: The file.
        content: Its bytes, where `path` only names them.
        page: Which page of a stack, from 0.
    """
    with memory_for(path):
        if str(path).lower().endswith(NPY_SUFFIX):
            return as_raw_mask(read_npy_mask(path, content), path)
        with open_image(path, content, page) as image:
            values, palette = image.decode()
        return as_raw_mask(values, path, palette, image.no_data_value, lossy=image.lossy)


def as_raw_mask(
    values: Array, path: Path | str, palette: Array | None = None, declared: float | None = None, *, lossy: bool = False
) -> RawMask:
    """Decoded values as a mask.

    Args:
        values: (H, W, bands) values.
        path: Their file, or a name for messages.
        palette: Their (N, 3) colours, if they are indices.
        declared: The no-data value that the file declares.
        lossy: Whether compression may have changed them.
    """
    zero_is_no_data = declared == 0
    no_data = wholly_missing(find_missing(values, None if zero_is_no_data else declared))
    if no_data is not None:
        values = np.where(no_data[..., None], np.zeros((), values.dtype), values)  # the marker may fit no integer
    mask = _interpret(values, palette, path)

    values = mask.values
    if no_data is not None:
        values = np.where(no_data, np.int8(NO_DATA), values)
    return replace(mask, values=values, lossy=lossy, zero_is_no_data=zero_is_no_data)


def _interpret(values: Array, palette: Array | None, path: Path | str) -> RawMask:
    if palette is not None and len(palette):
        packed_palette = palette.astype(np.int64) @ PACKING_WEIGHTS
        return RawMask(values[..., 0], palette=packed_palette)

    if values.dtype == bool:
        values = black_and_white(values)
    elif values.dtype.kind == "f":
        values = _whole_numbers(values, path)
    elif values.dtype == np.uint64 or not values.dtype.isnative:  # NumPy's arrays come in types that images do not
        values = values.astype(np.int64)
    if values.shape[2] in BANDS_WITH_ALPHA:  # unlike a photo's, a mask's extra band is never a measurement
        has_clear_pixels = values[..., -1].min() == 0
        see_through = partial(_seen_through, values, path) if has_clear_pixels else None
        return replace(_interpret(_without_alpha(values), None, path), see_through=see_through)

    bands = values.shape[2]
    if bands == 1 or (bands == 3 and is_grey(values)):
        return RawMask(np.ascontiguousarray(values[..., 0]))
    if bands != 3 or values.dtype != np.uint8:
        raise FileError(path, f"has {bands} {values.dtype} bands. Save it as class numbers or as 8-bit RGB.")
    return RawMask(_packed_colours(values), is_colour=True)


def _whole_numbers(values: Array, path: Path | str) -> Array:
    """Floating-point values as int32."""
    if float(np.abs(values).max()) >= 2**31 or (values != np.round(values)).any():
        raise FileError(path, "holds fractions, not class numbers. Round or threshold it, and save it as PNG.")
    return values.astype(np.int32)


def _without_alpha(values: Array) -> Array:
    """What shows: clear pixels are 0, and a single colour painted through transparency is that transparency."""
    colour = values[..., :-1]
    alpha = values[..., -1:]
    if alpha.min() == alpha.max():
        return np.ascontiguousarray(colour)
    if (colour == colour[0, 0]).all():
        return alpha
    return np.where(alpha > 0, colour, 0)


def _seen_through(values: Array, path: Path | str) -> RawMask:
    """The colours of what is painted, black included. A brush's soft edge is cut at half of its opacity."""
    alpha = values[..., -1]
    is_painted = alpha > alpha.max() // 2
    mask = _interpret(values[..., :-1] * is_painted[..., None], None, path)
    return replace(mask, values=np.where(is_painted, mask.values, np.int8(NO_DATA)))


def _packed_colours(rgb: Array) -> Array:
    """(H, W) packed colours. The bytes B, G, R, A are the little-endian number 0xAARRGGBB, so a view packs them."""
    bgra = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA)
    with_alpha = bgra.view("<i4")[..., 0]
    return with_alpha & 0xFFFFFF
