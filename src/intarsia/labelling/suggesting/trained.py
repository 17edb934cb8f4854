"""A trained model's part in the suggestions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from intarsia.classes import VOID, Array, name_key
from intarsia.errors import FileError, list_some
from intarsia.evaluation.label_errors import Suspect, find_suspects
from intarsia.imaging.drawing import fitted_shape
from intarsia.imaging.transforms import resize, resize_mask
from intarsia.inference.options import PredictOptions
from intarsia.inference.predictor import load
from intarsia.inference.upsampling import softmax
from intarsia.labelling.suggesting.edges import to_mask
from intarsia.labelling.suggesting.features import Features, values_at
from intarsia.labelling.suggesting.points import MOST_TEACHERS, Points
from intarsia.labelling.suggesting.recent import Recent
from intarsia.utils.files import PathLike

DRAFTS_KEPT = 8
PROBABILITIES_SIDE = 256
LEAST_CHANGE = 3  # in points of the corrections' grid
RIM = 3


@dataclass(frozen=True)
class Draft:
    """What the model makes of an image.

    Args:
        mask: Its mask, in the labels' classes.
        probabilities: (rows, columns, the model's classes), on a small grid.
    """

    mask: Array
    probabilities: Array


class TrainedModel:
    """A model whose answers are in the labels' classes.

    Args:
        path: A run folder, a checkpoint or an exported file.
        read_image: Gives an image's pixels.
        names: The labels' classes, which are matched to the model's by name. By default they are the model's own.

    Attributes:
        own_names: What the model calls its classes.
        drafts: Each image's `Draft`, by its key.
        at_points: The (points, the model's classes) probabilities at an image's `Points`.
    """

    def __init__(self, path: PathLike, read_image: Callable[[str], Array], names: Sequence[str] | None) -> None:
        self._model = load(path)
        self._read_image = read_image
        self.own_names = own_names = self._model.classes.names
        indices = {name_key(name): index for index, name in enumerate(names or own_names)}
        self._to_labels = np.full(256, VOID, np.uint8)
        self._to_labels[: len(own_names)] = [indices.get(name_key(name), VOID) for name in own_names]
        if (self._to_labels == VOID).all():
            cause = f"knows none of these classes. Its own are {list_some(own_names)}. Use their names."
            raise FileError(str(path), cause)
        self.drafts = Recent(self._draft, DRAFTS_KEPT)
        self.at_points = Recent(self._at_points, 2 * MOST_TEACHERS)

    def in_labels(self, probabilities: Array, classes: int) -> Array:
        """Reorder probabilities as the labels' classes. One that the model lacks gets 0.

        Args:
            probabilities: An array whose last axis is the model's classes.
            classes: The number of the labels' classes.
        """
        is_same = self._to_labels[: probabilities.shape[-1], None] == np.arange(classes)
        return probabilities @ is_same.astype(np.float32)

    def mask(self, key: str, classes: int) -> Array:
        """The model's own mask of an image.

        Args:
            key: The image.
            classes: The number of the labels' classes. Any other is VOID.
        """
        mask = self.drafts[key].mask
        return np.where(mask < classes, mask, np.uint8(VOID))

    def corrected(self, key: str, corrections: Array, features: Features) -> Array:
        """The model's mask, redrawn only where the corrections change its mind. Elsewhere its own edges are finer.

        Args:
            key: The image.
            corrections: (rows, columns, classes) amounts to add to its probabilities.
            features: The image's features.
        """
        rows, columns, classes = corrections.shape
        before = resize(self.in_labels(self.drafts[key].probabilities, classes), (rows, columns))
        after = before + corrections
        is_changed = (after.argmax(axis=2) != before.argmax(axis=2)).view(np.uint8)
        # Boundaries that move by less than this are noise, and a region that does change is redrawn with its rim.
        is_solid = cv2.morphologyEx(is_changed, cv2.MORPH_OPEN, np.ones((LEAST_CHANGE, LEAST_CHANGE), np.uint8))
        is_redrawn = cv2.dilate(is_solid, np.ones((2 * RIM + 1, 2 * RIM + 1), np.uint8))

        mask = self.mask(key, classes)
        if is_redrawn.any():
            np.copyto(mask, to_mask(after, features), where=resize_mask(is_redrawn, features.shape).view(bool))
        return mask

    def suspects(self, key: str, mask: Array, classes: int) -> list[Suspect]:
        """See `Suggester.suspects`."""
        predicted, logits = self._predict(key)
        shared = np.flatnonzero(self._to_labels < classes)
        to_model = np.full(256, VOID, np.uint8)
        to_model[self._to_labels[shared]] = shared
        found = [
            replace(
                suspect,
                labelled=int(self._to_labels[suspect.labelled]),
                predicted=int(self._to_labels[suspect.predicted]),
            )
            for suspect in find_suspects(key, logits, predicted, to_model[mask])
            if suspect.predicted in shared
        ]
        return sorted(found, key=lambda suspect: -suspect.strength)

    def _predict(self, key: str) -> tuple[Array, Array]:
        prediction = self._model.segment(self._read_image(key), key, PredictOptions(), keep_logits=True)
        assert prediction.logits is not None
        return prediction.mask, prediction.logits

    def _draft(self, key: str) -> Draft:
        mask, logits = self._predict(key)
        logits = resize(np.ascontiguousarray(logits), fitted_shape(logits.shape, PROBABILITIES_SIDE))
        return Draft(self._to_labels[mask], softmax(logits))

    def _at_points(self, points: Points) -> Array:
        return values_at(self.drafts[points.key].probabilities, points.places)
