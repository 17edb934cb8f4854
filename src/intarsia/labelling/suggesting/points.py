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
PAINTED_POINTS = 500  # of an image, at most
UNPAINTED_POINTS = 250
UNPAINTED_WEIGHT = 0.6  # of a whole image's unpainted pixels, against its painted ones
MOST_TEACHERS = 40
# These are in cells of the grid.
THINNEST_GAP = 5  # a thinner unpainted line is only the outline between two labels
WIDEST_RIM = 24
RIM_REACH = 8
RIM_DROP = 5  # more than half the width of a usual stroke, which so has no rim


@dataclass(frozen=True, eq=False)
class Points:
    """A sample of a labelled image's pixels.

    Args:
        key: The image.
        places: The (points, 2) y and x, as shares of the image's height and width.
        labels: The class of each point, or VOID where nothing is painted.
        weights: How much each point counts.
        is_rim: Whether each lies on the rim of a large region, where that borders on unpainted pixels.
        classes: The classes among the labels.
    """

    key: str
    places: Array
    labels: Array
    weights: Array
    is_rim: Array
    classes: frozenset[int]


def sample_points(key: str, mask: Array) -> Points | None:
    """Sample a mask, unless it is empty.

    A region counts by the square root of its area, so that a stroke or a small correction is not lost beside a fill.

    Args:
        key: The image.
        mask: Its uint8 labels, which are VOID where there are none.
    """
    grid = _shrunk(mask)
    classes = [value for value in count_values(grid)[0].tolist() if value != VOID]
    if not classes:
        return None

    importance = np.zeros(grid.shape)
    for value in classes:
        is_class = grid == value
        _, regions, statistics, _ = cv2.connectedComponentsWithStats(is_class.view(np.uint8))
        importance[is_class] = statistics[regions[is_class], cv2.CC_STAT_AREA] ** -0.5
    painted, painted_shares = _draw(importance, PAINTED_POINTS)

    anywhere, shares = _draw(np.ones(grid.shape), UNPAINTED_POINTS)
    is_unpainted = grid.flat[anywhere] == VOID
    cells = np.concatenate([painted, anywhere[is_unpainted]])
    weights = importance.sum() * np.concatenate([painted_shares, UNPAINTED_WEIGHT * shares[is_unpainted]])

    places = (np.column_stack(np.unravel_index(cells, grid.shape)) + 0.5) / grid.shape
    labels = grid.flat[cells]
    sampled_classes = frozenset(labels.tolist()) - {VOID}
    is_rim = _rims(grid).flat[cells]
    return Points(key, places.astype(np.float32), labels, weights.astype(np.float32), is_rim, sampled_classes)


def _rims(grid: Array) -> Array:
    """The painted cells that have another nearby which lies much further from all that is unpainted."""
    is_painted = grid != VOID
    without_outlines = cv2.morphologyEx(is_painted.view(np.uint8), cv2.MORPH_CLOSE, _square(THINNEST_GAP))
    depth = np.minimum(cv2.distanceTransform(without_outlines, cv2.DIST_L2, 3), WIDEST_RIM)
    deepest_nearby = cv2.dilate(depth, _square(2 * RIM_REACH + 1))
    return is_painted & (deepest_nearby - depth > RIM_DROP)


def _square(side: int) -> Array:
    return np.ones((side, side), np.uint8)


def _shrunk(mask: Array) -> Array:
    """A small copy of a mask, in which even the thinnest stroke remains."""
    shape = fitted_shape(mask.shape, GRID_SIDE)
    reach = 2 * (math.ceil(max(mask.shape) / GRID_SIDE) // 2) + 1
    widened = cv2.erode(mask, _square(reach))  # takes the minimum, and VOID is the maximum
    grid = resize_mask(mask, shape)
    return np.where(grid == VOID, resize_mask(widened, shape), grid)


def _draw(importance: Array, count: int) -> tuple[Array, Array]:
    """Draw cells by stratified sampling. Returns the flat index of each distinct one, and its share of the draws."""
    totals = importance.cumsum()
    steps = np.arange(count) + np.random.default_rng(0).random(count)
    cells, draws = np.unique(np.searchsorted(totals, steps * totals[-1] / count), return_counts=True)
    return cells, draws / count


def classes_in(labelled: Sequence[Points]) -> set[int]:
    """The classes that have labels.

    Args:
        labelled: Some images' points.
    """
    return {label for points in labelled for label in points.classes}


def choose_teachers(labelled: Sequence[Points]) -> list[Points]:
    """The images to learn from: one for each class, and then the latest.

    Args:
        labelled: Every labelled image's points, the latest first.
    """
    covering = []
    known: set[int] = set()
    for points in labelled:
        if not points.classes <= known:
            covering.append(points)
            known |= points.classes
    distinct = dict.fromkeys([*covering, *labelled[:MOST_TEACHERS]])
    return list(distinct)[:MOST_TEACHERS]
