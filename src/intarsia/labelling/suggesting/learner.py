"""One suggestion from the labels so far, with the features that it needs kept for the next."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from intarsia.classes import Array
from intarsia.labelling.suggesting.edges import to_mask
from intarsia.labelling.suggesting.features import Features
from intarsia.labelling.suggesting.points import MOST_TEACHERS, Points, classes_in
from intarsia.labelling.suggesting.recent import Recent
from intarsia.labelling.suggesting.regression import Lesson, Regression, fit
from intarsia.labelling.suggesting.trained import TrainedModel

if TYPE_CHECKING:
    from intarsia.labelling.suggesting.encoder import Encoder

FEATURES_KEPT = 14  # images, at up to 11 MB each
GLIMPSES_KEPT = 1000
RIM_WEIGHT = 0.01

# All that a regression depends on: its teachers, the open image's points, the number of classes, and any model.
Syllabus = tuple[tuple[Points, ...], Points | None, int, TrainedModel | None]


class Learner:
    """Learns from strokes. It exists once the pretrained weights have loaded.

    Args:
        encoder: Computes features.
        read_image: Gives an image's pixels.

    Attributes:
        features: Each image's `Features`, by its key.
        glimpses: Each image's `Encoder.glimpse`, by its key.
        at_points: The (points, channels) features at an image's `Points`.
    """

    def __init__(self, encoder: Encoder, read_image: Callable[[str], Array]) -> None:
        self.features: Recent[str, Features] = Recent(lambda key: encoder.features(read_image(key)), FEATURES_KEPT)
        self.glimpses: Recent[str, Array] = Recent(lambda key: encoder.glimpse(read_image(key)), GLIMPSES_KEPT)
        self.at_points = Recent(self._at_points, MOST_TEACHERS + 4)
        self._regressions = Recent(self._fit, size=2)
        self._emphasis = encoder.emphasis

    def suggest(self, key: str, classes: int, teachers: Sequence[Points], model: TrainedModel | None) -> Array:
        """An image's mask.

        Args:
            key: The image.
            classes: The number of classes.
            teachers: The labels to learn from.
            model: The model whose answer they correct, if there is one.
        """
        features = self.features[key]
        focus = next((points for points in teachers if points.key == key), None)
        scores = self._regressions[tuple(teachers), focus, classes, model].scores(features)
        if model:
            return model.corrected(key, scores, features)
        is_painted = np.isin(np.arange(classes), list(classes_in(teachers)))
        return to_mask(np.where(is_painted, scores, -np.inf), features)

    def _at_points(self, points: Points) -> Array:
        return self.features[points.key].at(points.places)

    def _fit(self, syllabus: Syllabus) -> Regression:
        teachers, focus, classes, model = syllabus
        lessons = []
        for points in teachers:
            predicted = model.in_labels(model.at_points[points], classes) if model else None
            weights = points.weights
            if points is focus:  # a rim looks like the unpainted pixels beside it, so its class would spill onto them
                weights = np.where(points.is_rim, RIM_WEIGHT * weights, weights)
            lessons.append(Lesson(self.at_points[points], points.labels, weights, predicted, points is focus))
        return fit(lessons, classes, self._emphasis)
