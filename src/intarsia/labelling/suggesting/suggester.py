"""The `Suggester`, which keeps the labels so far and decides what is computed now and what in the background."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from intarsia.classes import Array
from intarsia.errors import IntarsiaError, memory_for
from intarsia.evaluation.label_errors import Suspect
from intarsia.labelling.suggesting.background import Background, Job
from intarsia.labelling.suggesting.choosing import farthest_first, shortlist
from intarsia.labelling.suggesting.learner import Learner
from intarsia.labelling.suggesting.points import Points, choose_teachers, classes_in, sample_points
from intarsia.labelling.suggesting.recent import Recent
from intarsia.labelling.suggesting.trained import TrainedModel
from intarsia.utils.console import log, printable
from intarsia.utils.files import PathLike
from intarsia.utils.sequences import spaced_subset

if TYPE_CHECKING:
    from intarsia.labelling.suggesting.encoder import Encoder

MOST_AHEAD = 5  # images whose features are computed before they are needed


@dataclass(frozen=True)
class Status:
    """Whether strokes can be learnt from. A trained model suggests in any case.

    Args:
        state: It is `loading` until the pretrained weights are there, and `unavailable` if they cannot be had.
        reason: Why they cannot.
        pending: How many labelled images are still to be learnt from.
    """

    state: Literal["loading", "ready", "unavailable"]
    reason: str = ""
    pending: int = 0


def load_encoder() -> Encoder:
    """The pretrained encoder. Importing torch takes seconds, so that is left until now."""
    from intarsia.labelling.suggesting.encoder import Encoder

    return Encoder()


class Suggester:
    """Segments whole images from the labels so far. Several threads may call it at once.

    Args:
        read_image: Gives the (height, width, bands) pixels of the image with a key.
        model: As for `use_model`.
        names: As for `use_model`.
        is_held_out: Tells the validation and test images. Their labels teach only each other, since an accepted
            suggestion would carry them into training.
        load_encoder: Makes the encoder. It is called in the background.
    """

    def __init__(
        self,
        read_image: Callable[[str], Array],
        model: PathLike | None = None,
        names: Sequence[str] | None = None,
        *,
        is_held_out: Callable[[str], bool] = lambda key: False,
        load_encoder: Callable[[], Encoder] = load_encoder,
    ) -> None:
        self._read_image = read_image
        self._is_held_out = is_held_out
        self._load_encoder = load_encoder
        self._model = None if model is None else TrainedModel(model, read_image, names)
        self._learner: Learner | None = None
        self._status = Status("loading")

        self._lock = threading.Lock()  # guards `_labelled`; every other change is a single step
        self._labelled: dict[str, Points] = {}  # the latest last
        self._failed: set[str] = set()
        self._open: list[str] = []
        self._ahead: list[str] = []
        self._to_compare: list[str] = []
        self._background = Background(lambda: next(self._jobs(), None))

    @property
    def status(self) -> Status:
        """How things stand now."""
        pending = sum(not self._is_learnt(points, self._model) for points in self._teachers(self._open))
        return replace(self._status, pending=0 if self._status.state == "unavailable" else pending)

    @property
    def model_names(self) -> Sequence[str]:
        """What the model calls its classes. There are none without a model."""
        return self._model.own_names if self._model else ()

    def set_labels(self, key: str, mask: Array | None) -> None:
        """Replace an image's labels. This is quick, and keeps only a sample of them.

        Args:
            key: The image.
            mask: Its uint8 classes, with VOID where it is unlabelled. None removes its labels.
        """
        points = None if mask is None else sample_points(key, mask)
        with self._lock:
            self._labelled.pop(key, None)
            if points:
                self._labelled[key] = points
        self._failed.discard(key)
        self._background.wake()

    def suggest(self, key: str, classes: int) -> Array | None:
        """An image's uint8 mask. It waits for this image's features, but not for the weights nor for every label.

        Args:
            key: The image.
            classes: The number of classes. Where a model predicts another, the mask is VOID.

        Returns:
            None if there is no model, and the weights are missing or fewer than two classes have labels.
        """
        self._open = [key]
        model = self._model
        with self._background.paused(), memory_for(key):
            teachers = self._teachers_at_hand(key, model)
            painted = [label for label in classes_in(teachers) if label < classes]
            if self._learner and len(painted) >= (1 if model else 2):
                return self._learner.suggest(key, classes, teachers, model)
            return model.mask(key, classes) if model else None

    def predict(self, key: str, classes: int) -> Array:
        """The model's own mask of an image. Unlike a suggestion, no label has a say in it.

        Args:
            key: The image.
            classes: As for `suggest`.
        """
        if self._model is None:
            raise IntarsiaError("There is no model yet. Train one first.")
        return self._model.mask(key, classes)

    def prefetch(self, keys: Sequence[str]) -> None:
        """Have some images' features computed in the background, in place of those asked for before.

        Args:
            keys: The images, the most urgent first.
        """
        self._ahead = list(keys[:MOST_AHEAD])
        self._background.wake()

    def use_model(self, path: PathLike, names: Sequence[str] | None = None) -> None:
        """Let a trained model suggest. Labels then correct it, wherever the image looks like what they cover.

        Args:
            path: A run folder, a checkpoint or an exported file.
            names: The labels' classes, which are matched to the model's by name. By default they are the model's own.
        """
        self._model = TrainedModel(path, self._read_image, names)
        self._failed.clear()
        self._background.wake()

    def next_images(self, candidates: Sequence[str], count: int) -> list[str]:
        """The images most worth labelling, the best first.

        It never waits: a call has the images looked at in the background, and until then they are evenly spaced.

        Args:
            candidates: The images to choose from.
            count: The most to choose.
        """
        with self._lock:
            labelled = shortlist(self._labelled)
        shortlisted = shortlist(candidates)
        self._to_compare = [*labelled, *shortlisted]
        self._background.wake()

        chosen = farthest_first(self._glimpses(shortlisted), list(self._glimpses(labelled).values()), count)
        others = [key for key in candidates if key not in chosen and key not in self._failed]
        return chosen + spaced_subset(others, count - len(chosen))

    def suspects(self, key: str, mask: Array, classes: int) -> list[Suspect]:
        """The regions where the model confidently disputes an image's labels, the strongest first.

        Args:
            key: The image.
            mask: Its labels.
            classes: The number of classes.
        """
        return self._model.suspects(key, mask, classes) if self._model else []

    def wait(self) -> None:
        """Block until the background has nothing left to do."""
        self._background.wait()

    def close(self) -> None:
        """Stop the work in the background."""
        self._background.close()

    def _teachers(self, pupils: Sequence[str]) -> list[Points]:
        """The labels that the suggestions for some images learn from."""
        with self._lock:
            latest_first = [points for points in reversed(self._labelled.values()) if points.key not in self._failed]
        if not any(map(self._is_held_out, pupils)):
            latest_first = [points for points in latest_first if not self._is_held_out(points.key)]
        return choose_teachers(latest_first)

    def _teachers_at_hand(self, key: str, model: TrainedModel | None) -> list[Points]:
        """The teachers that are learnt, after learning the open image and, without a model, one for each class."""
        if not self._learner:
            return []
        with self._lock:
            own = [self._labelled[key]] if key in self._labelled else []
        others = [points for points in self._teachers([key]) if points.key != key]
        at_hand = own + [points for points in others if self._is_learnt(points, model)]
        if not model:
            for points in others:
                is_needed = not points.classes <= classes_in(at_hand)
                if is_needed and self._attempt(points.key, self._learner.at_points, points):
                    at_hand.append(points)
        return at_hand

    def _is_learnt(self, points: Points, model: TrainedModel | None) -> bool:
        has_features = self._learner is not None and points in self._learner.at_points
        return has_features and (model is None or points in model.at_points)

    def _glimpses(self, keys: Sequence[str]) -> dict[str, Array]:
        """Those that are ready."""
        learner = self._learner
        return {key: learner.glimpses[key] for key in keys if key in learner.glimpses} if learner else {}

    def _jobs(self) -> Iterator[Job]:
        """What the background has left to do, the most urgent first."""
        if self._status.state == "loading":
            yield self._load
        for key, cache, item in self._wanted():
            if key not in self._failed and item not in cache:
                yield partial(self._attempt, key, cache, item)

    def _wanted(self) -> Iterator[tuple[str, Recent, Any]]:
        """Each result that should be at hand: its image, its cache, and its key there."""
        learner = self._learner
        model = self._model
        for key in [*self._open, *self._ahead]:
            if model:
                yield key, model.drafts, key
            if learner:
                yield key, learner.features, key
        if learner:
            for points in self._teachers(self._open):
                yield points.key, learner.at_points, points
                if model:
                    yield points.key, model.at_points, points
            for key in self._to_compare:
                yield key, learner.glimpses, key

    def _load(self) -> None:
        try:
            self._learner = Learner(self._load_encoder(), self._read_image)
            self._status = Status("ready")
        except Exception as error:  # painting goes on, whatever the cause
            first_sentence = re.split(r"(?<=\.) |\n", str(error))[0]
            self._status = Status("unavailable", reason=first_sentence or repr(error))
            log.warning("Painting works, but strokes give no suggestions. %s", self._status.reason)

    def _attempt(self, key: str, cache: Recent, item: Any) -> bool:
        """Fill a cache, if that can be done. An image that fails is passed over, so that it spoils no other."""
        try:
            cache[item]
        except Exception as error:
            self._failed.add(key)
            log.warning("Suggestions pass over %s: %s", printable(key), printable(error))
            return False
        return True
