"""Which part of an image to show."""

import math

import cv2
import numpy as np

from intarsia.classes import Array
from intarsia.evaluation.label_errors import Box

GRID_SIDE = 96  # errors are added up in blocks, with about this many along the image's longer side
CONTEXT = 1.5  # a crop is this many times the size of what it shows
ASPECT = 4 / 3
LEAST_WIDTH = 128  # pixels
LEAST_SHARE = 1 / 6  # of the image's longer side, so that a speck is seen in its surroundings


def largest_cluster(is_wrong: Array) -> Box:
    """The box round the group of neighbouring errors that has the most pixels.

    Args:
        is_wrong: (H, W) booleans, of which at least one is true.
    """
    height, width = is_wrong.shape
    block = math.ceil(max(height, width) / GRID_SIDE)
    row_sums = [is_wrong[top : top + block].sum(axis=0, dtype=np.int32) for top in range(0, height, block)]
    pixels = np.add.reduceat(row_sums, np.arange(0, width, block), axis=1)

    _, clusters, statistics, _ = cv2.connectedComponentsWithStats((pixels > 0).view(np.uint8))
    largest = np.bincount(clusters.ravel().astype(int), weights=pixels.ravel()).argmax()
    left, top, box_width, box_height = (block * statistics[largest, :4]).tolist()
    return left, top, min(box_width, width - left), min(box_height, height - top)


def crop_around(box: Box, shape: tuple[int, ...]) -> Box:
    """A box with some of its surroundings, inside the image.

    Args:
        box: What to show.
        shape: The image's shape.
    """
    left, top, width, height = box
    image_height, image_width = shape[:2]
    least_width = max(LEAST_WIDTH, LEAST_SHARE * max(image_height, image_width))
    wanted_width = max(least_width, CONTEXT * width, CONTEXT * height * ASPECT)
    crop_left, crop_width = _centred_span(left + width / 2, wanted_width, image_width)
    crop_top, crop_height = _centred_span(top + height / 2, wanted_width / ASPECT, image_height)
    return crop_left, crop_top, crop_width, crop_height


def _centred_span(centre: float, wanted_length: float, limit: int) -> tuple[int, int]:
    """The start and the length of a span, moved and cut to lie between 0 and the limit."""
    length = min(round(wanted_length), limit)
    start = min(max(0, round(centre - length / 2)), limit - length)
    return start, length
