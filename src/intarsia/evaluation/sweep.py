"""One image's objects at every threshold, from a single run of the network. The curve and `tune` both use it."""

from collections.abc import Iterator

import numpy as np

from intarsia.classes import VOID, Array
from intarsia.evaluation.matching import LabelledObjects, Matches, match
from intarsia.inference.objects import number_objects
from intarsia.inference.prediction import Prediction
from intarsia.inference.upsampling import bands

# Round numbers whose odds are about evenly spaced.
THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)


def sweep(prediction: Prediction, truth: Array, identities: Array | None, least_iou: float) -> Iterator[Matches]:
    """The matches at each of `THRESHOLDS`, given to every class but the background. No speck is removed.

    Args:
        prediction: It must have a background, and have kept its logits.
        truth: The labelled mask.
        identities: The labels' own numbers for their objects, if they have any.
        least_iou: The least intersection over union of a match.
    """
    background = prediction.background
    assert background is not None
    likeliest, levels = _likeliest_classes(prediction, background)
    window = _busy_lines((levels > 0) | ((truth != background) & (truth != VOID)))
    likeliest = likeliest[window]
    levels = levels[window]
    borders = None if prediction.borders is None else prediction.borders[window]
    labelled = LabelledObjects.of(truth[window], background, None if identities is None else identities[window])
    min_areas = prediction.classes.by_index(prediction.decisions.min_areas)

    for level in range(len(THRESHOLDS)):
        if level == 0 or (levels == level).any():  # otherwise the mask is the one before
            mask = likeliest | ((levels > level).view(np.uint8) - np.uint8(1))  # False - 1 wraps round to VOID
            objects = number_objects(
                mask, background, borders=borders, split_at_necks=prediction.split_at_necks, min_areas=min_areas
            )
            matches = match(labelled, objects, least_iou)
        yield matches


def _likeliest_classes(prediction: Prediction, background: int) -> tuple[Array, Array]:
    """Each pixel's likeliest class apart from the background, and how many of the thresholds that class reaches."""
    logits = prediction.logits
    assert logits is not None
    likeliest = np.zeros(prediction.mask.shape, np.uint8)
    levels = np.zeros(prediction.mask.shape, np.uint8)
    for band in bands([logits], logits.shape[:2], prediction.mask.shape, prediction.softmax_first):
        probabilities = band.probabilities()
        probabilities[background] = 0
        highest = probabilities.max(axis=0)
        is_candidate = highest >= THRESHOLDS[0]
        likeliest[band.pixel_rows][is_candidate] = probabilities[:, is_candidate].argmax(axis=0)
        for threshold in THRESHOLDS:
            levels[band.pixel_rows] += highest >= threshold
    return likeliest, levels


def _busy_lines(is_busy: Array) -> tuple[Array, ...]:
    """An index that shrinks each gap of empty rows or columns to two, which leaves every object as it is."""
    lines = []
    for axis in (1, 0):
        busy = np.flatnonzero(is_busy.any(axis=axis))
        with_gaps = np.union1d(0, busy[:, None] + (-1, 0, 1))
        lines.append(with_gaps[(with_gaps >= 0) & (with_gaps < is_busy.shape[1 - axis])])
    return np.ix_(*lines)
