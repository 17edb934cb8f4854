"""From decoded values to pixels that a network can take, with those that are not measurements found and filled."""

from dataclasses import dataclass

import numpy as np

from intarsia.classes import Array

LARGEST_MEASUREMENT = 1e30  # rasters mark missing data with NaN or with the largest float


@dataclass(frozen=True)
class Raster:
    """An image, and where it has no data.

    Args:
        pixels: (H, W, bands) values of uint8, uint16 or finite float32. A missing one is the mean of its band.
        missing: Which of them were missing, or None if none was.
        unfilled: The pixels before that filling, if any was missing.
    """

    pixels: Array
    missing: Array | None = None
    unfilled: Array | None = None

    @classmethod
    def of(cls, values: Array, palette: Array | None = None, no_data_value: float | None = None) -> Raster:
        """Convert decoded values.

        Args:
            values: (H, W) or (H, W, bands) values of any type.
            palette: The (N, 3) colours of the values, if they are indices.
            no_data_value: The value that the file declares to mean no data.
        """
        values = np.atleast_3d(values)
        missing = find_missing(values, no_data_value)
        pixels = _as_pixels(values, palette)
        if missing is None:
            return cls(pixels)
        if palette is not None:  # one index stands for three bands
            missing = np.broadcast_to(missing[..., :1], pixels.shape)
        return cls(_fill_missing(pixels, missing), missing, unfilled=pixels)

    @property
    def no_data(self) -> Array | None:
        """The (H, W) pixels that lack data in every band, or None if there are none."""
        return wholly_missing(self.missing)

    @property
    def digested(self) -> Array:
        """The pixels that identify the image. Models store their digests, so this must never change.

        A declared no-data value stays as it is, and NaN is the mean of all bands.
        """
        if self.unfilled is None:
            return self.pixels
        if self.unfilled.dtype.kind != "f":
            return self.unfilled
        is_known = np.abs(self.unfilled) < LARGEST_MEASUREMENT
        filler = self.unfilled[is_known].mean() if is_known.any() else np.float32(0)
        return np.where(is_known, self.unfilled, filler)


def _as_pixels(values: Array, palette: Array | None) -> Array:
    if palette is not None:
        return palette.take(values[..., 0], axis=0, mode="clip")
    if values.dtype == bool:
        return black_and_white(values)
    if values.dtype.kind == "u" and values.dtype.itemsize <= 2:
        native_order = values.dtype.newbyteorder("=")
        return values.astype(native_order, copy=False)
    with np.errstate(over="ignore"):  # only missing values are too large
        return values.astype(np.float32, copy=False)


def black_and_white(bits: Array) -> Array:
    """A 1-bit image as uint8 values of 0 and 255.

    Args:
        bits: Booleans.
    """
    return np.where(bits, np.uint8(255), np.uint8(0))


def find_missing(values: Array, declared: float | None) -> Array | None:
    """Which values are missing, band by band, or None if none is.

    Args:
        values: (H, W, bands) values as they are stored.
        declared: The file's no-data value, if it has one.
    """
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):  # a number that the type cannot hold becomes infinity, as it should
            missing = ~(np.abs(values) < LARGEST_MEASUREMENT)
            if declared is not None:
                missing |= values == declared
    elif declared is not None:
        missing = values == declared
    else:
        return None

    if values.dtype == np.uint8:
        # An 8-bit picture uses its whole range: pure red has two bands of 0, and neither is missing.
        missing = np.broadcast_to(missing.all(axis=2, keepdims=True), values.shape)
    return missing if missing.any() else None


def wholly_missing(missing: Array | None) -> Array | None:
    """The (H, W) pixels whose every band is missing, or None if there are none.

    Args:
        missing: What `find_missing` gave.
    """
    if missing is None:
        return None
    no_data: Array = np.asarray(missing.all(axis=2))
    return no_data if no_data.any() else None


def _fill_missing(values: Array, missing: Array) -> Array:
    """A copy in which each missing value is the mean of its band, or 0 if the whole band is missing."""
    filled = values.copy()
    for band in range(values.shape[2]):
        is_missing = missing[..., band]
        known = values[..., band][~is_missing]
        mean = known.mean() if known.size else 0
        filled[..., band][is_missing] = mean if values.dtype.kind == "f" else round(mean)
    return filled
