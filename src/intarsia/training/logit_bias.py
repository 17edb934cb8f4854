"""A bias for each class's logit, fitted on whole training images.

Crops aimed at rare classes and weighted losses teach those classes, but leave the network expecting too much of them.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from intarsia.classes import Array
from intarsia.evaluation.confusion import count
from intarsia.evaluation.metrics import miou_of
from intarsia.imaging.masks import class_counts
from intarsia.imaging.transforms import resize_mask
from intarsia.utils.parallel import thread_map

MOST_LOGITS = 4e6  # over all images and classes
FEWEST_POINTS = 100  # of a class, for its bias to mean anything
CANDIDATES = (0, 0.5, -0.5, 1, -1, 1.5, -1.5, 2, -2)  # smallest first, so that a larger bias must earn its place
LEAST_GAIN = 2e-4  # of mIoU


def fit_logit_bias[Source](predict: Callable[[Source], tuple[Array, Array]], images: Sequence[Source]) -> Array:
    """The bias to add to each class's logit, for the best mIoU on a grid of points in each image.

    Args:
        predict: Gives an image's (rows, columns, classes) logits, and its true mask at any size.
        images: Some training images.
    """

    def sample_points(image: Source) -> tuple[Array, Array]:
        logits, mask = predict(image)
        labels = resize_mask(mask, logits.shape[:2])
        spacing = math.ceil(math.sqrt(logits.size * len(images) / MOST_LOGITS))
        return logits[::spacing, ::spacing].reshape(-1, logits.shape[2]), labels[::spacing, ::spacing].ravel()

    logits, labels = zip(*thread_map(sample_points, images), strict=True)
    return best_biases(np.concatenate(logits), np.concatenate(labels))


def best_biases(logits: Array, labels: Array) -> Array:
    """Make one pass over the classes, in which each takes the bias that raises mIoU most.

    Args:
        logits: The network's output, as (points, classes).
        labels: The true class of each point.
    """
    num_points, num_classes = logits.shape
    biases = np.zeros(num_classes, np.float32)
    label_row = labels[None]  # the metrics take images
    has_enough_points = class_counts(label_row, num_classes) >= FEWEST_POINTS
    for index in np.flatnonzero(has_enough_points).tolist():
        # At each point the prediction is either this class or the best of the others, whatever its bias.
        others = logits + biases
        others[:, index] = -np.inf
        rival = others.argmax(axis=1).astype(np.uint8)
        margin = logits[:, index] - others[np.arange(num_points), rival]

        best_miou = -1.0
        for bias in CANDIDATES:
            predicted = np.where(margin + bias > 0, np.uint8(index), rival)
            miou = miou_of(count(label_row, predicted[None], num_classes, boundary=False).confusion)
            if miou > best_miou + LEAST_GAIN:
                biases[index] = bias
                best_miou = miou
    return biases
