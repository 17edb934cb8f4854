"""Running a large image in overlapping tiles, with one row of tiles in memory at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from intarsia.classes import Array
from intarsia.inference.preprocess import NetworkInput
from intarsia.storage.card import Card
from intarsia.utils.parallel import thread_map

WIDEST_OVERLAP = 128  # pixels; tiles otherwise overlap by a quarter


@dataclass(frozen=True)
class _Span:
    """Where a tile lies along one axis.

    Args:
        start: Its first pixel.
        weights: The blending weight of each of its logits. Those of overlapping tiles sum to one.
    """

    start: int
    weights: Array


def tiled_logits(
    prepared: NetworkInput, card: Card, tile: int, infer: Callable[[Array], Array], at_once: int = 1
) -> Iterator[Array]:
    """The blended logits of an image, as strips of (rows, columns, classes) from top to bottom.

    Args:
        prepared: The image. If it is to be enlarged, it is never built whole.
        card: The model's description.
        tile: The side of a tile in working pixels. It is rounded up to a size that the network takes.
        infer: Gives the (rows, columns, classes) logits of one tile.
        at_once: How many tiles to run at the same time, on threads, so that an engine can batch them.
    """
    prepared = prepared.shrunk()
    stride = card.stride
    height, width = prepared.shape
    tile_height, tile_width = card.preprocessing.input_shape((tile, tile), scale=1)
    size = (min(tile_height, height), min(tile_width, width))
    rows = _spans(height, size[0], card)
    columns = _spans(width, size[1], card)

    def infer_at(corner: tuple[int, int]) -> Array:
        return infer(prepared.window(*corner, size))

    corners = [(row.start, column.start) for row in rows for column in columns]
    tiles = thread_map(infer_at, corners, threads=at_once) if at_once > 1 else map(infer_at, corners)

    def blend_row(row: _Span) -> Array:
        strip = np.empty(0)
        for column in columns:
            logits = next(tiles)
            if not strip.size:
                strip = np.zeros((len(logits), width // stride, logits.shape[2]), np.float32)
            left = column.start // stride
            weights = np.outer(row.weights, column.weights)
            strip[:, left : left + logits.shape[1]] += logits * weights[..., None]
        return strip

    next_starts = [row.start for row in rows[1:]] + [height]
    overlap = None  # the logits that the next row of tiles still adds to
    for row, next_start in zip(rows, next_starts, strict=True):
        strip = blend_row(row)
        if overlap is not None:
            strip[: len(overlap)] += overlap
        finished_rows = (next_start - row.start) // stride
        overlap = strip[finished_rows:]
        yield strip[:finished_rows]


def _spans(length: int, tile: int, card: Card) -> list[_Span]:
    """Spread tiles evenly along an axis. Each starts on a multiple of what the network's input sizes must be."""
    multiple = card.preprocessing.multiple
    stride = card.stride
    overlap = min(tile // 4, WIDEST_OVERLAP)
    longest_step = max(multiple, (tile - overlap) // multiple * multiple)
    last_start = length - tile
    tiles = math.ceil(last_start / longest_step) + 1
    starts = [round(position) * multiple for position in np.linspace(0, last_start // multiple, tiles)]

    # A logit counts for less near its tile's edge, where the network saw less around it.
    offsets = np.arange(tile // stride)
    distance_to_edge = np.minimum(offsets, offsets[::-1]) + 0.5
    ramp = np.minimum(distance_to_edge, max(1, overlap / stride)) ** 2
    total = np.zeros(length // stride)
    for start in starts:
        total[start // stride + offsets] += ramp

    spans = []
    for start in starts:
        weights = ramp / total[start // stride + offsets]
        spans.append(_Span(start, weights.astype(np.float32)))
    return spans
