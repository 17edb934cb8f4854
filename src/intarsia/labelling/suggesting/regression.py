"""Ridge regression from features to class scores. It is fitted afresh for each suggestion."""

import numpy as np

from intarsia.classes import Array
from intarsia.imaging.transforms import resize
from intarsia.labelling.suggesting.features import Features

PENALTY = 0.3


def regress(inputs: Array, targets: Array, weights: Array, features: Features) -> Array:
    """Fit the examples, and give an image's (rows, columns, classes) scores, on the grid of its finest features.

    Args:
        inputs: (points, channels) features.
        targets: The (points, classes) scores that they should give.
        weights: How much each point counts.
        features: The image's features.
    """
    weights = (weights / weights.sum()).astype(np.float32)
    mean = weights @ inputs
    spread = inputs.std(axis=0) + 1e-3
    weighted = (inputs - mean) / spread * np.sqrt(weights)[:, None]
    gram = weighted.T @ weighted + PENALTY * np.eye(len(mean), dtype=np.float32)
    slopes = np.linalg.solve(gram, weighted.T @ (targets * np.sqrt(weights)[:, None])) / spread[:, None]
    scores = weights @ targets - mean @ slopes
    ends = np.cumsum([feature_map.shape[2] for feature_map in features.maps])
    for feature_map, part in zip(features.maps, np.split(slopes, ends[:-1]), strict=True):
        scores = scores + resize(feature_map @ part, features.maps[0].shape[:2])
    return scores
