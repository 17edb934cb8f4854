"""Low-resolution logits to a full-size mask: bilinear upsampling, then an argmax or thresholds, then minimum areas.

Between four neighbouring logits lies a cell of output pixels. Where one class wins at all four corners, it wins in
every blend of them, so the argmax interpolates only the other cells.

That shortcut is kept because it measures faster than resizing the logits and taking the argmax. Its lead grows with
the stride and the number of classes; with a few classes at stride 2, the two are about level.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from intarsia.classes import VOID, Array, Classes
from intarsia.inference.specks import without_specks
from intarsia.inference.upsampling import Band, bands, softmax
from intarsia.storage.decisions import Decisions

MOST_VALUES_AT_ONCE = 1 << 19
FEWEST_VALUES_PER_PIXEL = 4  # a pixel's winner and its index take this much room, however few the classes
CERTAIN = 65535  # a confidence of 1, as it is kept in uint16
LEAST_ODDS = 1e-30  # keeps their logarithm finite


@dataclass
class Decoded:
    """What the logits say of each pixel. Each array is (height, width).

    Args:
        mask: The uint8 class indices, or VOID.
        confidence: The uint16 probability of the pixel's class, from 0 to `CERTAIN`, if it was asked for.
        borders: Whether objects touch there, if the network has learnt that.
    """

    mask: Array
    confidence: Array | None
    borders: Array | None


def decode(
    strips: Iterable[Array],
    grid: tuple[int, int],
    shape: tuple[int, int],
    classes: Classes,
    decisions: Decisions,
    *,
    no_data: Array | None = None,
    with_confidence: bool = False,
    softmax_first: bool = False,
) -> Decoded:
    """Make a mask of logits. This is the one place where thresholds and minimum areas are applied.

    Args:
        strips: Consecutive (rows, columns, channels) slices of the logits, from top to bottom. A channel beyond the
            classes is that of the borders between objects.
        grid: The rows and columns of all the logits together.
        shape: The height and width of the mask.
        classes: The model's classes.
        decisions: The thresholds, and the minimum areas in the mask's pixels.
        no_data: The pixels that are to be void.
        with_confidence: Whether to find each pixel's confidence too.
        softmax_first: Whether to interpolate the probabilities, and not the logits.
    """
    mask = np.empty(shape, np.uint8)
    confidence = np.empty(shape, np.uint16) if with_confidence else None
    borders = None
    thresholds = classes.by_index(decisions.thresholds)
    for band in bands(strips, grid, shape, softmax_first):
        if band.logits.shape[2] > len(classes):
            borders = np.empty(shape, bool) if borders is None else borders
            borders[band.pixel_rows] = band.upsample(band.logits[..., -1]) > 0
            band = replace(band, logits=np.ascontiguousarray(band.logits[..., :-1]))
        if thresholds:
            _decode_by_thresholds(band, thresholds, mask, confidence)
        else:
            _decode_by_argmax(band, mask, confidence)
    return cleaned_up(Decoded(mask, confidence, borders), classes, decisions, no_data)


def cleaned_up(decoded: Decoded, classes: Classes, decisions: Decisions, no_data: Array | None) -> Decoded:
    """The last step of `decode`: void where there is no data, and no object below its minimum area.

    Args:
        decoded: Each pixel's class. Its arrays are changed.
        classes: The model's classes.
        decisions: The minimum areas, in the mask's pixels.
        no_data: The pixels that are to be void.
    """
    mask = decoded.mask
    confidence = decoded.confidence
    if no_data is not None:
        mask[no_data] = VOID
    if any(decisions.min_areas.values()):
        cleaned = without_specks(mask, classes.by_index(decisions.min_areas), decisions.background_in(classes))
        if confidence is not None:  # a speck's new class has at most the probability that its old one left
            np.subtract(CERTAIN, confidence, out=confidence, where=cleaned != mask)
        mask = cleaned
    return replace(decoded, mask=mask)


def apply_thresholds(probabilities: Array, thresholds: Mapping[int, float]) -> Array:
    """The uint8 class of each pixel.

    Of the classes that reach their thresholds, the likeliest wins. If none does, the likeliest class without a
    threshold wins, and if every class has one, the pixel is void.

    Args:
        probabilities: (classes, height, width).
        thresholds: The threshold of some classes, by their indices.
    """
    mask = np.full(probabilities.shape[1:], VOID, np.uint8)
    best_rank = np.full(mask.shape, -1, np.float32)
    for index, rank in enumerate(probabilities):
        if index in thresholds:
            rank = np.where(rank >= thresholds[index], rank + 2, -1)  # above any probability, or below
        np.copyto(mask, index, where=rank > best_rank)
        np.maximum(best_rank, rank, out=best_rank)
    return mask


def _decode_by_thresholds(band: Band, thresholds: Mapping[int, float], mask: Array, confidence: Array | None) -> None:
    """Fill in the band's part of `mask` and of `confidence`."""
    probabilities = band.probabilities()
    chosen = apply_thresholds(probabilities, thresholds)
    mask[band.pixel_rows] = chosen
    if confidence is not None:
        of_chosen = np.zeros(chosen.shape, np.float32)
        for index, probability in enumerate(probabilities):
            np.copyto(of_chosen, probability, where=chosen == index)
        confidence[band.pixel_rows] = of_chosen * CERTAIN


def _decode_by_argmax(band: Band, mask: Array, confidence: Array | None) -> None:
    """Fill in the band's part of `mask` and of `confidence`."""
    logits = band.logits
    rows = band.rows
    columns = band.columns
    winners = logits.argmax(2).astype(np.uint8)
    top_left = winners[:-1, :-1]

    # Every pixel first takes the winner at its cell's top left corner.
    mask[band.pixel_rows] = top_left.take(columns.of_pixel, axis=1).take(band.cell_rows, axis=0)
    if confidence is not None:
        # Interpolating the logarithm of the odds is exact for two classes, and very close for more.
        odds = band.upsample(np.log(_odds_against(logits, winners) + LEAST_ODDS))
        np.exp(odds, out=odds)  # in place, since these few steps are most of what objects.csv costs
        odds += 1
        np.divide(CERTAIN, odds, out=confidence[band.pixel_rows], casting="unsafe")
    if not rows.fraction.any() and not columns.fraction.any():
        return  # each pixel lies on a logit

    # The cells where another corner disagrees are then interpolated, in chunks that bound the memory.
    is_contested = (top_left != winners[1:, :-1]) | (top_left != winners[:-1, 1:]) | (top_left != winners[1:, 1:])
    has_pixels = rows.has_pixels[band.first_cell :][: len(top_left), None] & columns.has_pixels
    contested = np.flatnonzero(is_contested & has_pixels)
    pixels_per_cell = len(rows.pixels) * len(columns.pixels)
    values_per_cell = pixels_per_cell * max(FEWEST_VALUES_PER_PIXEL, logits.shape[2])
    chunk = max(1, MOST_VALUES_AT_ONCE // values_per_cell)
    for start in range(0, len(contested), chunk):
        y, x = np.divmod(contested[start : start + chunk], top_left.shape[1])
        cell_rows = y + band.first_cell
        blended = _interpolate(band, y, x, rows.fractions.take(cell_rows, axis=1), columns.fractions.take(x, axis=1))
        best = blended.max(axis=0)
        flat_pixels = rows.pixels.take(cell_rows, axis=1)[:, None] * mask.shape[1] + columns.pixels.take(x, axis=1)
        mask.reshape(-1)[flat_pixels] = _first_true(blended == best)
        if confidence is not None:
            blended -= best
            confidence.reshape(-1)[flat_pixels] = CERTAIN / np.exp(blended, out=blended).sum(axis=0)


def _first_true(flags: Array) -> Array:
    """`flags.argmax(0)` as uint8, for 3-D flags of each class. This is many times faster than `argmax` itself."""
    last = len(flags) - 1
    places_from_end = np.arange(last, -1, -1, dtype=np.uint8)[:, None, None, None]
    return last - (flags.view(np.uint8) * places_from_end).max(axis=0)


def _odds_against(logits: Array, winners: Array) -> Array:
    """The probability of all other classes over that of the winner. The last axis of `logits` is the classes."""
    classes = logits.shape[-1]
    places = np.arange(0, logits.size, classes) + winners.reshape(-1)
    flat = logits.reshape(-1)
    odds = np.exp(flat - flat[places].repeat(classes))
    odds[places] = 0
    # A product with ones is several times faster than a sum along a short axis.
    return (odds.reshape(-1, classes) @ np.ones(classes, np.float32)).reshape(winners.shape)


def _interpolate(band: Band, y: Array, x: Array, row_fractions: Array, column_fractions: Array) -> Array:
    """(classes, height, width, cells): the logits at each pixel of the cells whose top left corners are (y, x).

    The cells come last because they are the longest axis, and NumPy is quick only along the last.
    """
    _, width, classes = band.logits.shape
    corner_offsets = np.array([[0, 1], [width, width + 1]])
    corners = band.logits.reshape(-1, classes).take(corner_offsets[..., None] + y * width + x, axis=0)
    if band.softmax_first:
        corners = softmax(corners)
    top, bottom = np.ascontiguousarray(corners.swapaxes(2, 3))[:, :, :, None]  # (left and right, classes, 1, cells)

    # Blend the top corners with the bottom ones, and then the left edge with the right one.
    left, right = (top + (bottom - top) * row_fractions)[:, :, :, None]
    blended = (right - left) * column_fractions
    blended += left
    return np.log(blended + LEAST_ODDS) if band.softmax_first else blended
