"""Bilinear upsampling of logits to the image's size, a band of rows at a time, so that they are never held whole.

Between four neighbouring logits lies a cell of output pixels, and a band is some rows of cells.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from intarsia.classes import Array

BAND_VALUES = 1 << 22  # about how many values a band's logits have at full size


@dataclass(frozen=True)
class Cells:
    """The cells along one axis. Cell `i` lies between logits `i - 1` and `i`, and the outermost two touch only one.

    Args:
        of_pixel: The cell of each pixel.
        fraction: How far through its cell each pixel lies, from 0 to 1.
        first_pixel: The first pixel of each cell, followed by the number of pixels.
        pixels: (most pixels in a cell, cells): the pixels of each cell. A shorter cell repeats its last.
        fractions: The `fraction` of each of those `pixels`.
        has_pixels: Whether each cell holds any pixel. Some do not if the mask is smaller than the logits.
    """

    of_pixel: Array
    fraction: Array
    first_pixel: Array
    pixels: Array
    fractions: Array
    has_pixels: Array


@dataclass(frozen=True)
class Band:
    """Some rows of cells, across the whole image.

    Args:
        logits: (rows of cells + 1, columns of cells + 1, channels): the logits at the cells' corners.
        first_cell: The number of the top row of cells.
        rows: The cells down the whole image.
        columns: The cells across it.
        softmax_first: Whether the probabilities are interpolated, and not the logits, as some projects do.
    """

    logits: Array
    first_cell: int
    rows: Cells
    columns: Cells
    softmax_first: bool = False

    @property
    def pixel_rows(self) -> slice:
        """The rows of the image that the band covers."""
        end_cell = self.first_cell + len(self.logits) - 1
        return slice(self.rows.first_pixel[self.first_cell], self.rows.first_pixel[end_cell])

    @property
    def cell_rows(self) -> Array:
        """The row of cells, within the band, of each of its rows of pixels."""
        return self.rows.of_pixel[self.pixel_rows] - self.first_cell

    def upsample(self, corners: Array) -> Array:
        """The (rows, width) float32 values at the band's pixels.

        Args:
            corners: A value for each corner, such as one channel of `logits`.
        """
        width = len(self.columns.of_pixel)
        widened = cv2.resize(np.ascontiguousarray(corners[:, 1:-1], np.float32), (width, len(corners)))
        values = np.diff(widened, axis=0).take(self.cell_rows, axis=0)
        values *= self.rows.fraction[self.pixel_rows, None]
        values += widened.take(self.cell_rows, axis=0)
        return values

    def probabilities(self) -> Array:
        """(channels, rows, width): the softmax of the upsampled logits."""
        corners = softmax(self.logits) if self.softmax_first else self.logits
        values = np.stack([self.upsample(channel) for channel in corners.transpose(2, 0, 1)])
        if self.softmax_first:
            return values
        values -= values.max(axis=0)
        np.exp(values, out=values)
        values /= values.sum(axis=0)
        return values


def softmax(logits: Array) -> Array:
    """Logits to probabilities.

    Args:
        logits: An array whose last axis is the classes.
    """
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def bands(
    strips: Iterable[Array], grid: tuple[int, int], shape: tuple[int, int], softmax_first: bool = False
) -> Iterator[Band]:
    """Cut logits into bands that cover an image from top to bottom.

    Args:
        strips: Consecutive (rows, columns, channels) slices of the logits, from top to bottom.
        grid: The rows and columns of all the logits together.
        shape: The height and width of the image.
        softmax_first: As in `Band`.
    """
    rows = _cells(shape[0], grid[0])
    columns = _cells(shape[1], grid[1])
    pixels_per_row = len(rows.pixels) * shape[1]
    rows_done = 0
    row_above = None
    for strip in strips:
        step = max(1, BAND_VALUES // (pixels_per_row * strip.shape[2]))
        for start in range(0, len(strip), step):
            part = strip[start : start + step]
            # The logits are repeated beyond the image's border, so that the outermost cells have four corners too.
            parts = [part[:1] if row_above is None else row_above, part]
            if rows_done + len(part) == grid[0]:
                parts.append(part[-1:])
            padded = np.concatenate(parts)
            padded = np.concatenate((padded[:, :1], padded, padded[:, -1:]), axis=1)
            yield Band(padded, rows_done, rows, columns, softmax_first)
            rows_done += len(part)
            row_above = part[-1:]


def class_probabilities(logits: Array, shape: tuple[int, int], softmax_first: bool = False) -> Array:
    """(classes, height, width) float32 probabilities, which are the very ones that thresholds are compared with.

    Args:
        logits: (rows, columns, classes) at the network's stride.
        shape: The height and width of the image.
        softmax_first: As in `Band`.
    """
    probabilities = np.empty((logits.shape[2], *shape), np.float32)
    for band in bands([logits], logits.shape[:2], shape, softmax_first):
        probabilities[:, band.pixel_rows] = band.probabilities()
    return probabilities


@lru_cache(maxsize=64)
def _cells(pixel_count: int, logit_count: int) -> Cells:
    # Where each pixel's centre lies, in units that put the centre of logit `i` at `i + 1`.
    position = (np.arange(pixel_count) + 0.5) * logit_count / pixel_count + 0.5
    of_pixel = position.astype(np.intp)
    cell_count = logit_count + 1
    first_pixel = np.searchsorted(of_pixel, np.arange(cell_count + 1))
    sizes = np.diff(first_pixel)
    last_pixel = first_pixel[1:] - 1
    pixels = np.minimum(first_pixel[:-1] + np.arange(sizes.max())[:, None], last_pixel)
    fraction = (position - of_pixel).astype(np.float32)
    return Cells(of_pixel, fraction, first_pixel, pixels, fraction[pixels], has_pixels=sizes > 0)
