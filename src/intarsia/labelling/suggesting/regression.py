"""Ridge regression from features to class scores, which is quick enough to fit afresh after each stroke."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from intarsia.classes import VOID, Array
from intarsia.imaging.transforms import resize
from intarsia.labelling.suggesting.features import Features

PENALTY = 0.15
OWN_GUESS = 0.3  # of an unpainted point's target. The rest is the mix of classes in its image.
FOCUS_SHARE = 0.3  # the least share of the weight for the open image, so that a stroke on it shows at once
MOST_ROWS = 7500
LEAST_RANGE = 1e-5  # of a channel's mean. Less is rounding noise.


@dataclass(frozen=True)
class Lesson:
    """What one labelled image teaches.

    Args:
        inputs: The (points, channels) features of its points.
        labels: The class of each point, or VOID.
        weights: How much each counts.
        predicted: The (points, classes) probabilities that a trained model gives them, if there is one.
        is_focus: Whether this is the image that the suggestion is for.
    """

    inputs: Array
    labels: Array
    weights: Array
    predicted: Array | None = None
    is_focus: bool = False


@dataclass(frozen=True)
class Regression:
    """A linear map from features to scores, which are about 1 for the right class and 0 for the others.

    Args:
        slopes: (channels, classes).
        intercepts: One for each class.
    """

    slopes: Array
    intercepts: Array

    def scores(self, features: Features) -> Array:
        """An image's (rows, columns, classes) scores, on the grid of its finest features.

        Args:
            features: The image's features.
        """
        grid = features.maps[0].shape[:2]
        starts = np.cumsum([feature_map.shape[2] for feature_map in features.maps[:-1]])
        scores = self.intercepts
        for feature_map, slopes in zip(features.maps, np.split(self.slopes, starts), strict=True):
            scores = scores + resize(feature_map @ slopes, grid)  # cheaper than resizing the features, and the same
        return scores


def fit(lessons: Sequence[Lesson], classes: int, emphasis: Array) -> Regression:
    """Learn the classes or, if the lessons hold a model's probabilities, what to add to those.

    Strokes say nothing of how common each class is, so on their own they let a rare class claim all that is
    unfamiliar. The unpainted points put that right. They ask for no change to a model's answer, or else for about
    the mix of classes that a first fit finds in their image.

    Args:
        lessons: The labelled images.
        classes: The number of classes.
        emphasis: The spread that each channel is scaled to. The penalty holds a wider one back less.
    """
    lessons = _balanced(lessons)
    inputs = np.concatenate([lesson.inputs for lesson in lessons])
    labels = np.concatenate([lesson.labels for lesson in lessons])
    weights = np.concatenate([lesson.weights for lesson in lessons])
    predicted = [lesson.predicted for lesson in lessons if lesson.predicted is not None]
    is_painted = labels < classes
    is_unpainted = labels == VOID

    mean = inputs.mean(axis=0)
    varies = np.ptp(inputs, axis=0) > LEAST_RANGE * np.abs(mean)
    gain = np.divide(emphasis, inputs.std(axis=0), out=np.zeros_like(mean), where=varies)
    rows = np.column_stack([(inputs - mean) * gain, np.ones(len(inputs), np.float32)])  # the ones give the intercepts

    targets = _one_hot(labels, classes)
    if predicted:
        targets -= np.concatenate(predicted)
    painted = _normal_equations(rows[is_painted], targets[is_painted], weights[is_painted])

    if predicted:
        targets[is_unpainted] = 0
    else:
        guesses = _one_hot((rows[is_unpainted] @ _solve(painted)).argmax(axis=1), classes)
        images = np.repeat(np.arange(len(lessons)), [len(lesson.labels) for lesson in lessons])
        targets[is_unpainted] = OWN_GUESS * guesses + (1 - OWN_GUESS) * _group_means(guesses, images[is_unpainted])
    unpainted = _normal_equations(rows[is_unpainted], targets[is_unpainted], weights[is_unpainted])

    solution = _solve(painted + unpainted)
    slopes = solution[:-1] * gain[:, None]
    return Regression(slopes, solution[-1] - mean @ slopes)


def _balanced(lessons: Sequence[Lesson]) -> list[Lesson]:
    """The lessons with about `MOST_ROWS` points at most, and at least `FOCUS_SHARE` of the weight in the focus."""
    step = math.ceil(sum(len(lesson.labels) for lesson in lessons) / MOST_ROWS)
    weight_of_others = sum(float(lesson.weights.sum()) for lesson in lessons if not lesson.is_focus)
    balanced = []
    for lesson in lessons:
        if lesson.is_focus:
            wanted_weight = weight_of_others * FOCUS_SHARE / (1 - FOCUS_SHARE)
            kept = slice(None)
            factor = max(1, wanted_weight / float(lesson.weights.sum()))
        else:
            kept = slice(None, None, step)
            factor = step
        predicted = None if lesson.predicted is None else lesson.predicted[kept]
        balanced.append(Lesson(lesson.inputs[kept], lesson.labels[kept], factor * lesson.weights[kept], predicted))
    return balanced


def _one_hot(labels: Array, classes: int) -> Array:
    return (labels[:, None] == np.arange(classes)).astype(np.float32)


def _group_means(values: Array, groups: Array) -> Array:
    """Each row replaced by the mean of the rows in its group."""
    means = np.empty_like(values)
    for group in np.unique(groups):
        means[groups == group] = values[groups == group].mean(axis=0)
    return means


def _normal_equations(rows: Array, targets: Array, weights: Array) -> Array:
    """The Gram matrix with the right-hand sides beside it. Those of two sets of rows add up."""
    roots = np.sqrt(weights)[:, None]
    weighted = rows * roots
    return np.hstack([weighted.T @ weighted, weighted.T @ (targets * roots)])


def _solve(equations: Array) -> Array:
    """The (channels + 1, classes) solution. Its last row, the intercepts, is not penalised."""
    size = len(equations)
    total_weight = equations[-1, size - 1]
    penalties = np.append(np.full(size - 1, PENALTY * total_weight), np.float32(0))
    return np.linalg.solve(equations[:, :size] + np.diag(penalties), equations[:, size:])
