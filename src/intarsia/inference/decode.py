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
from intarsia.inference.contested import CERTAIN, LEAST_ODDS, settle_contested
from intarsia.inference.specks import without_specks
from intarsia.inference.upsampling import Band, bands
from intarsia.storage.decisions import Decisions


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
    if rows.fraction.any() or columns.fraction.any():  # or else each pixel lies on a logit
        settle_contested(band, winners, mask, confidence)


def _odds_against(logits: Array, winners: Array) -> Array:
    """The probability of all other classes over that of the winner. The last axis of `logits` is the classes."""
    classes = logits.shape[-1]
    places = np.arange(0, logits.size, classes) + winners.reshape(-1)
    flat = logits.reshape(-1)
    odds = np.exp(flat - flat[places].repeat(classes))
    odds[places] = 0
    # A product with ones is several times faster than a sum along a short axis.
    return (odds.reshape(-1, classes) @ np.ones(classes, np.float32)).reshape(winners.shape)
