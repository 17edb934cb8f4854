"""From blurred class scores to a mask whose edges are the image's.

Neighbours of a like colour first vote on each point's class, as in the mean field of a conditional random field. A
guided filter then carries the result to a finer grid: Kaiming He and Jian Sun, "Fast Guided Filter", 2015.
"""

import itertools

import cv2
import numpy as np

from intarsia.classes import Array, Classes
from intarsia.imaging.transforms import by_bands, resize
from intarsia.inference.decode import decode
from intarsia.labelling.suggesting.features import Features
from intarsia.storage.decisions import Decisions

SHARPNESS = 8  # turns scores into logits
VOTE_WEIGHT = 6  # the logit that a class gains if all neighbours have it
VOTING_ROUNDS = 5
DISTANCES = (1, 2, 4, 8, 16)  # of the neighbours, in each of eight directions
COLOUR_TOLERANCE = 0.3  # of the mean difference between a point and its neighbours
FILTER_SIDE = 5
FILTER_SMOOTHING = 1e-4  # a variance of colour, from 0 to 1, below which there is no edge
MOST_CLASSES = 32  # in one suggestion

REACH = max(DISTANCES)
DIRECTIONS = [direction for direction in itertools.product((-1, 0, 1), repeat=2) if any(direction)]


def to_mask(scores: Array, features: Features) -> Array:
    """The uint8 class of each of an image's pixels.

    Args:
        scores: (rows, columns, classes), covering the whole image. Each is about 1 for the right class, or else 0.
        features: The image's features.
    """
    wins = np.bincount(scores.argmax(axis=2).ravel())
    winners = np.argsort(-wins, kind="stable")[: min(np.count_nonzero(wins), MOST_CLASSES)]
    logits = np.ascontiguousarray(SHARPNESS * scores.transpose(2, 0, 1)[winners])

    picture = features.picture.astype(np.float32) / 255
    colours = resize(picture, scores.shape[:2])
    refined = _guided_upsample(_vote(logits, colours), colours, picture)

    unnamed = Classes(("",) * len(winners), colours=())  # without thresholds, only their number matters
    mask = decode([refined], refined.shape[:2], features.shape, unnamed, Decisions()).mask
    return cv2.LUT(mask, np.resize(winners, 256).astype(np.uint8))


def _vote(logits: Array, colours: Array) -> Array:
    """The (classes, rows, columns) probabilities once the neighbours have had their say."""
    lab = cv2.cvtColor(colours, cv2.COLOR_RGB2Lab).transpose(2, 0, 1).copy()
    differences = np.stack([np.linalg.norm(neighbour - lab, axis=0) for neighbour in _neighbours(lab)])
    affinities = _softmax(-differences / (COLOUR_TOLERANCE * differences.mean(axis=0) + 1e-3))

    probabilities = _softmax(logits)
    for _ in range(VOTING_ROUNDS):
        votes = np.zeros_like(probabilities)
        for affinity, neighbour in zip(affinities, _neighbours(probabilities), strict=True):
            votes += affinity * neighbour
        probabilities = _softmax(logits + VOTE_WEIGHT * votes)
    return probabilities


def _neighbours(planes: Array) -> list[Array]:
    """A (channels, rows, columns) array, shifted by each distance in each direction."""
    _, rows, columns = planes.shape
    padded = np.pad(planes, ((0, 0), (REACH, REACH), (REACH, REACH)), mode="edge")
    corners = [
        (REACH + distance * down, REACH + distance * across) for distance in DISTANCES for down, across in DIRECTIONS
    ]
    return [padded[:, top : top + rows, left : left + columns] for top, left in corners]


def _softmax(logits: Array) -> Array:
    """Along the first axis, where it is several times faster than along a short last one."""
    odds = np.exp(logits - logits.max(axis=0))
    return odds / odds.sum(axis=0)


def _guided_upsample(probabilities: Array, colours: Array, picture: Array) -> Array:
    """Fit each class to the colours in every small window, and apply those fits to the picture's finer colours.

    Args:
        probabilities: (classes, rows, columns).
        colours: The picture on that grid.
        picture: (height, width, 3), from 0 to 1.

    Returns:
        (height, width, classes) scores.
    """
    mean_colours = _window_means(colours)
    products = _window_means(colours[..., :, None] * colours[..., None, :])
    covariances = products - mean_colours[..., :, None] * mean_colours[..., None, :]
    inverses = np.linalg.inv(covariances + FILTER_SMOOTHING * np.eye(3, dtype=np.float32))

    with_ones = cv2.cvtColor(picture, cv2.COLOR_RGB2RGBA)  # the fourth channel takes the intercept
    refined = []
    for probability in probabilities[..., None]:
        mean = _window_means(probability)
        slopes = np.einsum("yxij,yxj->yxi", inverses, _window_means(colours * probability) - mean_colours * mean)
        intercept = mean - (slopes * mean_colours).sum(axis=2, keepdims=True)
        coefficients = resize(_window_means(np.dstack([slopes, intercept])), picture.shape[:2])
        refined.append((coefficients * with_ones) @ np.ones(4, np.float32))
    return np.dstack(refined)


def _window_means(values: Array) -> Array:
    """The mean around each point of a (rows, columns, ...) array."""
    bands = values.reshape(*values.shape[:2], -1)
    return by_bands(lambda group: cv2.blur(group, (FILTER_SIDE, FILTER_SIDE)), bands).reshape(values.shape)
