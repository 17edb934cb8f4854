"""Low-resolution scores to a full-size mask: exactly bilinear upsampling and then argmax, at a fraction of the work.

Between four neighbouring scores lies a cell of output pixels. Where all four have one winner, so has every blend of
them, and only the other cells need interpolating.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from intarsia.classes import Array

MOST_VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Cells:
    """One axis. Cell `i` lies between scores `i - 1` and `i`, and the two outermost have only one score."""

    of_pixel: Array
    first_pixel: Array
    pixels: Array  # (cells, most pixels in a cell); shorter cells repeat their last
    weights: Array  # (cells, most pixels in a cell, 2)
    filled: Array


@lru_cache(maxsize=64)
def _cells(pixels: int, scores: int) -> Cells:
    position = (np.arange(pixels) + 0.5) * scores / pixels + 0.5
    of_pixel = position.astype(np.intp)
    first = np.searchsorted(of_pixel, np.arange(scores + 2))
    sizes = np.diff(first)
    members = np.minimum(first[:-1, None] + np.arange(sizes.max()), first[1:, None] - 1)
    fraction = (position - of_pixel).astype(np.float32)[members]
    return Cells(of_pixel, first, members, np.stack((1 - fraction, fraction), axis=-1), sizes > 0)


def decode_mask(strips: Iterable[Array], grid: tuple[int, int], shape: tuple[int, int]) -> Array:
    """`strips` are consecutive (rows, width, classes) slices of a score map of the size `grid`."""
    if grid == shape:
        return np.concatenate([strip.argmax(2).astype(np.uint8) for strip in strips])
    mask = np.empty(shape, np.uint8)
    rows, columns = _cells(shape[0], grid[0]), _cells(shape[1], grid[1])
    done, above = 0, None
    for strip in strips:
        is_last = done + len(strip) == grid[0]
        scores = np.concatenate((strip[:1] if above is None else above, strip, strip[-1:][: int(is_last)]))
        _decode_strip(np.concatenate((scores[:, :1], scores, scores[:, -1:]), axis=1), done, rows, columns, mask)
        done, above = done + len(strip), strip[-1:]
    return mask


def _decode_strip(scores: Array, first_cell: int, rows: Cells, columns: Cells, mask: Array) -> None:
    winners = scores.argmax(2).astype(np.uint8)
    corner, cells = winners[:-1, :-1], slice(first_cell, first_cell + len(scores) - 1)
    covered = slice(rows.first_pixel[cells.start], rows.first_pixel[cells.stop])
    mask[covered] = corner.take(columns.of_pixel, axis=1).take(rows.of_pixel[covered] - first_cell, axis=0)

    contested = (corner != winners[1:, :-1]) | (corner != winners[:-1, 1:]) | (corner != winners[1:, 1:])
    all_y, all_x = (contested & rows.filled[cells, None] & columns.filled).nonzero()
    flat, width = scores.reshape(-1, scores.shape[2]), scores.shape[1]
    step = max(1, MOST_VALUES_AT_ONCE // (rows.pixels.shape[1] * columns.pixels.shape[1] * max(4, scores.shape[2])))
    for start in range(0, len(all_y), step):
        y, x = all_y[start : start + step], all_x[start : start + step]
        corners = flat.take((y * width + x)[:, None] + (0, 1, width, width + 1), axis=0)
        y = y + first_cell
        left_and_right = (rows.weights[y] @ corners.reshape(len(y), 2, -1)).reshape(len(y), -1, 2, flat.shape[1])
        best = (columns.weights[x][:, None] @ left_and_right).argmax(3)
        targets = rows.pixels[y][:, :, None] * mask.shape[1] + columns.pixels[x][:, None, :]
        mask.reshape(-1)[targets.reshape(-1)] = best.reshape(-1)


def softmax(scores: Array) -> Array:
    """Over the last axis."""
    odds = np.exp(scores - scores.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)
