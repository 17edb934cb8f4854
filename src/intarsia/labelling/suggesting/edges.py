"""From coarse class scores to a mask of the image's size."""

import numpy as np

from intarsia.classes import Array, Classes
from intarsia.inference.decode import decode
from intarsia.labelling.suggesting.features import Features
from intarsia.storage.decisions import Decisions


def to_mask(scores: Array, features: Features) -> Array:
    """The uint8 index of the best score at each of an image's pixels.

    Args:
        scores: (rows, columns, classes), covering the whole image.
        features: The image's features.
    """
    classes = Classes(("",) * scores.shape[2], colours=())  # without thresholds, only their number matters
    return decode([np.ascontiguousarray(scores)], scores.shape[:2], features.shape, classes, Decisions()).mask
