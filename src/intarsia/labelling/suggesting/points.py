"""The few points that stand for an image's labels, and the few images that stand for a folder's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from intarsia.classes import VOID, Array
from intarsia.imaging.drawing import fitted_shape
from intarsia.imaging.masks import count_values
from intarsia.imaging.transforms import resize_mask

GRID_SIDE = 256  # masks are sampled at no more than this size
MOST_POINTS = 600  # of an image
MOST_TEACHERS = 40  # the latest images, beside one for each class that they lack


@dataclass(frozen=True, eq=False)
class Points:
    """A sample of an image's labelled pixels.

    Args:
        key: The image.
        places: The (points, 2) y and x, as shares of the image's height and width.
        labels: The class of each point.
        classes: The distinct labels.
    """

    key: str
    places: Array
    labels: Array
    classes: frozenset[int]


def sample_points(key: str, mask: Array) -> Points | None:
    """Sample each region by the square root of its area, so that a small correction to a full mask is not lost.

    Args:
        key: The image.
        mask: Its uint8 labels, which are VOID where there are none.

    Returns:
        None if nothing is labelled.
    """
    grid = _shrunk(mask)
    classes = [value for value in count_values(grid)[0].tolist() if value != VOID]
    if not classes:
        return None

    chances = np.zeros(grid.shape)
    for value in classes:
        is_class = grid == value
        _, regions, statistics, _ = cv2.connectedComponentsWithStats(is_class.view(np.uint8))
        chances[is_class] = statistics[regions[is_class], cv2.CC_STAT_AREA] ** -0.5
    cells = np.flatnonzero(chances)
    count = min(len(cells), MOST_POINTS)
    # An exponential race draws without replacement, in proportion to the chances.
    arrivals = np.random.default_rng(0).exponential(size=grid.size)[cells] / chances.flat[cells]
    chosen = cells[np.argsort(arrivals)[:count]]

    places = (np.column_stack(np.unravel_index(chosen, grid.shape)) + 0.5) / grid.shape
    labels = grid.flat[chosen]
    return Points(key, places.astype(np.float32), labels, frozenset(labels.tolist()))


def _shrunk(mask: Array) -> Array:
    """A small copy of a mask, in which even the thinnest stroke remains."""
    shape = fitted_shape(mask.shape, GRID_SIDE)
    step = math.ceil(max(mask.shape) / GRID_SIDE)
    grid = resize_mask(mask, shape)
    widened = cv2.erode(mask, np.ones((step | 1, step | 1), np.uint8))  # takes the minimum, and VOID is the maximum
    return np.where(grid == VOID, resize_mask(widened, shape), grid)


def covering(labelled: Sequence[Points], known: frozenset[int] = frozenset()) -> list[Points]:
    """The first image that shows each class.

    Args:
        labelled: Images' points.
        known: Classes to pass over.
    """
    chosen = []
    for points in labelled:
        if not points.classes <= known:
            chosen.append(points)
            known |= points.classes
    return chosen


def choose_teachers(labelled: Sequence[Points]) -> list[Points]:
    """The images to learn from, in the order in which their features are wanted.

    Args:
        labelled: Every labelled image's points, the latest first.
    """
    return list(dict.fromkeys([*covering(labelled), *labelled[:MOST_TEACHERS]]))
