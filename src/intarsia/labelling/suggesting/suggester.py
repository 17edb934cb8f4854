"""The `Suggester`, which keeps the labels so far and has features computed before they are needed."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from intarsia.classes import VOID, Array
from intarsia.evaluation.label_errors import Suspect
from intarsia.labelling.suggesting.edges import to_mask
from intarsia.labelling.suggesting.features import Features
from intarsia.labelling.suggesting.points import Points, choose_teachers, sample_points
from intarsia.labelling.suggesting.recent import Recent
from intarsia.labelling.suggesting.regression import regress
from intarsia.labelling.suggesting.trained import TrainedModel
from intarsia.utils.files import PathLike
from intarsia.utils.sequences import spaced_subset

if TYPE_CHECKING:
    from intarsia.labelling.suggesting.encoder import Encoder


@dataclass(frozen=True)
class Status:
    """Whether strokes can be learnt from.

    Args:
        state: It is `loading` until the pretrained weights are there, and `unavailable` if they cannot be had.
        reason: Why they cannot.
        pending: How many labelled images are still to be learnt from.
    """

    state: Literal["loading", "ready", "unavailable"]
    reason: str = ""
    pending: int = 0


def load_encoder() -> "Encoder":
    """The pretrained encoder. Importing torch takes seconds, so that is left until now."""
    from intarsia.labelling.suggesting.encoder import Encoder

    return Encoder()


class Suggester:
    """Segments whole images from the labels so far."""

    def __init__(
        self,
        read_image: Callable[[str], Array],
        model: PathLike | None = None,
        names: Sequence[str] | None = None,
        *,
        load_encoder: Callable[[], "Encoder"] = load_encoder,
    ) -> None:
        self._read_image = read_image
        self._model = None if model is None else TrainedModel(model, read_image, names)
        self._labelled: dict[str, Points] = {}
        self._features = Recent(self._encode, 24)
        self._inputs = Recent(self._inputs_at, 100)
        self.status = Status("loading")
        self._thread = threading.Thread(target=self._load, args=(load_encoder,), daemon=True)
        self._thread.start()

    def set_labels(self, key: str, mask: Array | None) -> None:
        points = None if mask is None else sample_points(key, mask)
        self._labelled.pop(key, None)
        if points:
            self._labelled[key] = points

    def suggest(self, key: str, classes: int) -> Array | None:
        if self._model:
            mask = self._model.drafts[key].mask
            return np.where(mask < classes, mask, np.uint8(VOID))
        teachers = choose_teachers(list(self._labelled.values())[::-1])
        present = np.array(sorted({label for points in teachers for label in points.classes if label < classes}))
        if self.status.state != "ready" or len(present) < 2:
            return None
        inputs = np.concatenate([self._inputs[points] for points in teachers])
        labels = np.concatenate([points.labels for points in teachers])
        features = self._features[key]
        scores = regress(inputs, (labels[:, None] == present).astype(np.float32), np.ones(len(labels)), features)
        return present.astype(np.uint8)[to_mask(scores, features)]

    def prefetch(self, keys: Sequence[str]) -> None:
        pass

    def use_model(self, path: PathLike, names: Sequence[str] | None = None) -> None:
        self._model = TrainedModel(path, self._read_image, names)

    def next_images(self, candidates: Sequence[str], count: int) -> list[str]:
        return spaced_subset(candidates, count)

    def suspects(self, key: str, mask: Array, classes: int) -> list[Suspect]:
        return self._model.suspects(key, mask, classes) if self._model else []

    def wait(self) -> None:
        self._thread.join()

    def close(self) -> None:
        self._thread.join(5)

    def _load(self, load_encoder: Callable[[], "Encoder"]) -> None:
        try:
            self._encoder = load_encoder()
            self.status = Status("ready")
        except Exception as error:
            self.status = Status("unavailable", str(error).partition("\n")[0])

    def _encode(self, key: str) -> Features:
        return self._encoder.features(self._read_image(key))

    def _inputs_at(self, points: Points) -> Array:
        return self._features[points.key].at(points.places)
