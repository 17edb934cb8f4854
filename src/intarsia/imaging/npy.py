"""Masks that NumPy saved. Nothing is ever unpickled."""

import math
import os
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from intarsia.classes import Array
from intarsia.errors import FileError
from intarsia.imaging.read import open_bytes, require_size
from intarsia.imaging.transforms import is_grey

NUMBER_KINDS = "biuf"  # booleans, signed and unsigned integers, and floats
REMEDY = "Save a (height, width) array of class numbers."


def read_npy_mask(path: Path | str, content: bytes | None = None) -> Array:
    """An array of class numbers as (H, W, 1), or one of RGB colours as (H, W, 3).

    Args:
        path: A `.npy` file. A one-hot array gives the number of each pixel's channel.
        content: Its bytes, where `path` only names them.
    """
    with open_bytes(path, content) as file:
        _check_header(file, path)
        file.seek(0)
        values = npy_format.read_array(file, allow_pickle=False)
    return mask_bands(values, path)


def mask_bands(values: Array, path: Path | str) -> Array:
    """An array of class numbers or of one-hot channels as (H, W, 1), or one of RGB colours as (H, W, 3).

    Args:
        values: A mask with two or three axes.
        path: Its file, or a name for messages.
    """
    if values.ndim == 2:
        return values[..., None]
    if values.shape[2] == 1:
        return values
    if values.shape[0] == 1:
        return values[0, ..., None]
    if values.shape[2] == 3 and is_grey(values):
        return values[..., :1]
    if ((values == 0) | (values == 1)).all():
        return _from_one_hot(values, path)[..., None]
    if values.shape[2] == 3 and values.dtype == np.uint8:
        return np.ascontiguousarray(values)
    raise FileError(path, f"has the shape {values.shape}, and is neither one-hot nor 8-bit RGB. {REMEDY}")


def _check_header(file: BinaryIO, path: Path | str) -> None:
    """Refuse what cannot be a mask, before any memory is taken for it."""
    version = npy_format.read_magic(file)
    read_header = npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise FileError(path, f"holds pickled Python objects, which are not safe to load. {REMEDY}")
    if dtype.kind not in NUMBER_KINDS:
        raise FileError(path, f"holds {dtype} values. {REMEDY}")
    if len(shape) not in (2, 3):
        raise FileError(path, f"has the shape {shape}. {REMEDY}")

    is_channels_first = len(shape) == 3 and shape[0] < shape[2]
    height_first = (*shape[1:], shape[0]) if is_channels_first else shape
    require_size(path, *height_first)
    start = file.tell()
    if file.seek(0, os.SEEK_END) - start < math.prod(shape) * dtype.itemsize:
        raise FileError(path, f"is truncated: it is too short for its shape {shape}. Replace or remove it.")


def _from_one_hot(values: Array, path: Path | str) -> Array:
    """The channels may come first or last. They are the axis along which every pixel has exactly one 1."""
    fitting = [axis for axis in (0, 2) if (np.count_nonzero(values, axis=axis) == 1).all()]
    if len(fitting) != 1:
        cause = f"has the shape {values.shape}, but is not one-hot: some pixels are in no channel, or in several."
        raise FileError(path, f"{cause} {REMEDY}")
    return values.argmax(axis=fitting[0])
