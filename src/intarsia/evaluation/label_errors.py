"""Suspected label errors: solid regions where the model is confident and the label disagrees.

A pixel's margin is the logit of the predicted class minus that of the labelled class. Sizes are measured in the
network's logits and never against the whole image, so an object is found however much image lies around it.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from intarsia.classes import VOID, Array
from intarsia.imaging.transforms import resize_mask
from intarsia.inference.upsampling import softmax

Box = tuple[int, int, int, int]  # left, top, width, height

POINTS_PER_LOGIT = 2  # along each side of the grid on which the masks are compared
MIN_MARGIN = 3.0  # the model finds its own class at least 20 times as likely as the label
MAX_MARGIN = 10.0  # a greater margin adds nothing to a region's strength
MIN_THICKNESS = 3  # points; the network cannot see anything thinner
MIN_SHIFT = 7  # points; a boundary that the label and the model merely place differently must be this far off
SHIFT_WEIGHT = 0.5  # in such a region's strength, since an object that is wrong as a whole is the likelier slip
NEARBY = 3  # points round a region's box
MAX_POINTS = 4096  # a larger region is described from an even sample of its points


@dataclass(frozen=True)
class Suspect:
    """A region whose label may be wrong.

    Args:
        image: The image's name.
        strength: How suspicious the region is. It serves only to rank suspects.
        box: The region's left, top, width and height, in the image's pixels.
        labelled: The index of the class that most of the region is labelled as.
        predicted: The index of the class that most of it is predicted as.
        confidence: The mean probability that the model gives its predictions there.
    """

    image: str
    strength: float
    box: Box
    labelled: int
    predicted: int
    confidence: float


def find_suspects(name: str, logits: Array, predicted: Array, truth: Array) -> list[Suspect]:
    """Find every suspicious region of an image.

    Args:
        name: The image's name.
        logits: (h, w, classes), covering the whole image at any resolution.
        predicted: The (H, W) mask that was decoded from them.
        truth: The (H, W) labelled mask.
    """
    grid_height = min(truth.shape[0], POINTS_PER_LOGIT * logits.shape[0])
    grid_width = min(truth.shape[1], POINTS_PER_LOGIT * logits.shape[1])
    grid = (grid_height, grid_width)
    labels = resize_mask(truth, grid)
    predicted = resize_mask(predicted, grid)

    def logit_places(rows: Array, columns: Array) -> tuple[Array, Array]:
        return rows * logits.shape[0] // grid_height, columns * logits.shape[1] // grid_width

    def margins_at(rows: Array, columns: Array) -> Array:
        places = logit_places(rows, columns)
        return logits[*places, predicted[rows, columns]] - logits[*places, labels[rows, columns]]

    # Thin disagreements go first, which leaves few points whose logits need looking up.
    is_disputed = _solid_parts((labels != predicted) & (labels != VOID))
    points = is_disputed.nonzero()
    is_disputed[points] = margins_at(*points) > MIN_MARGIN
    is_disputed = _solid_parts(is_disputed)
    if not is_disputed.any():
        return []

    suspects = []
    count, regions, statistics, _ = cv2.connectedComponentsWithStats(is_disputed.view(np.uint8))
    for number in range(1, count):  # region 0 is all that is not disputed
        *box, area = statistics[number].tolist()
        points = _points_of(regions, number, box)
        labelled_class = int(np.bincount(labels[points]).argmax())
        predicted_class = int(np.bincount(predicted[points]).argmax())
        # A shifted boundary has both of its classes undisputed nearby.
        window = _surroundings(box)
        undisputed = labels[window][labels[window] == predicted[window]]
        is_shift = labelled_class in undisputed and predicted_class in undisputed
        if is_shift and not _solid_parts(regions[window] == number, MIN_SHIFT).any():
            continue

        excess = np.minimum(margins_at(*points), MAX_MARGIN) - MIN_MARGIN
        strength = np.mean(excess**2) * np.sqrt(area)  # confidence outweighs size
        probabilities = softmax(logits[logit_places(*points)])
        suspect = Suspect(
            image=name,
            strength=float(SHIFT_WEIGHT * strength if is_shift else strength),
            box=_scale_box(box, grid, truth.shape),
            labelled=labelled_class,
            predicted=predicted_class,
            confidence=float(probabilities.max(axis=1).mean()),
        )
        suspects.append(suspect)
    return suspects


def _solid_parts(mask: Array, thickness: int = MIN_THICKNESS) -> Array:
    square = np.ones((thickness, thickness), np.uint8)
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, square).view(bool)


def _surroundings(box: list[int]) -> tuple[slice, slice]:
    left, top, width, height = box
    return slice(max(0, top - NEARBY), top + height + NEARBY), slice(max(0, left - NEARBY), left + width + NEARBY)


def _points_of(regions: Array, number: int, box: list[int]) -> tuple[Array, Array]:
    """The rows and columns of a region's points, or of `MAX_POINTS` of them at most."""
    left, top, width, height = box
    rows, columns = np.nonzero(regions[top : top + height, left : left + width] == number)
    step = len(rows) // MAX_POINTS + 1
    return rows[::step] + top, columns[::step] + left


def _scale_box(box: list[int], from_shape: tuple[int, ...], to_shape: tuple[int, ...]) -> Box:
    y_scale = to_shape[0] / from_shape[0]
    x_scale = to_shape[1] / from_shape[1]
    left, top, width, height = box
    return round(left * x_scale), round(top * y_scale), round(width * x_scale), round(height * y_scale)
