"""The link between the labels and the `Suggester`: what it learns from, which model it uses, and what comes next."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from intarsia.classes import Array, name_key
from intarsia.errors import FileError
from intarsia.labelling.images import Images
from intarsia.labelling.masks import Masks
from intarsia.labelling.suggesting import Suggester
from intarsia.utils.sequences import spaced_subset

FIRST_LESSONS = 40  # how many of the labelled images are learnt from at the start
IMAGES_OFFERED = 10
IMAGES_AHEAD = 2  # that are prepared while one is being painted


class Assistant:
    """Keeps a `Suggester` up to date.

    Args:
        images: The images.
        masks: Their labels.

    Attributes:
        model: The model that suggests, if one does.
        version: A number that grows whenever the suggestions may have changed.
    """

    def __init__(self, images: Images, masks: Masks) -> None:
        self._images = images
        self._masks = masks
        self._names: list[str] = []  # what the model calls each of the page's classes
        self._learnt: set[str] = set()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self.model: Path | None = None
        self.version = 0
        self.suggester = Suggester(images.read, is_held_out=images.is_held_out)
        self._first_lessons = threading.Thread(target=self._learn_existing_labels, daemon=True)
        self._first_lessons.start()

    def learn(self, name: str, mask: Array) -> None:
        """Take in an edit.

        Args:
            name: The image's name.
            mask: Its labels now.
        """
        with self._lock:
            self._learnt.add(name)
            self.suggester.set_labels(name, mask)
            self.version += 1

    def suggest(self, name: str, classes: int) -> Array | None:
        """As `Suggester.suggest`. Strokes from an earlier day count too, even if they were not among the first lessons.

        Args:
            name: The image's name.
            classes: The number of classes.
        """
        if name in self._masks.painted:
            self._learn_saved_labels(name)
        return self.suggester.suggest(name, classes)

    def use_model(self, model: Path, names: Sequence[str]) -> None:
        """Let a model suggest from now on.

        Args:
            model: A run folder, a checkpoint or an exported file.
            names: The page's classes, as they were called when it was trained.
        """
        self.suggester.use_model(model, names)
        self._names = list(names)
        self.model = model
        self.version += 1

    def follow_classes(self, names: Sequence[str]) -> None:
        """Match the model's classes again after one was added or renamed. A renamed class stays the same class.

        Args:
            names: The page's classes.
        """
        if self.model is None:
            return
        known = {name_key(name) for name in self.suggester.model_names}
        matched = {index: name for index, name in enumerate(self._names) if name_key(name) in known}
        followed = [name and matched.get(index, name) for index, name in enumerate(names)]
        if followed != self._names:
            self.use_model(self.model, followed)

    def offer(self, current: str, skipped: set[str]) -> list[str]:
        """The images without labels that are most worth labelling next. The first of them are prepared.

        Args:
            current: The image that is open.
            skipped: Those that the user has passed over. They come again only when no others are left.
        """
        waiting = [name for name in self._images.names if name != current and not self._masks.has_labels(name)]
        fresh = [name for name in waiting if name not in skipped] or waiting
        to_learn_from = [name for name in fresh if not self._images.is_held_out(name)]
        offered = self.suggester.next_images(to_learn_from or fresh, IMAGES_OFFERED)
        self.suggester.prefetch([current, *offered[:IMAGES_AHEAD]])
        return offered

    def close(self) -> None:
        """Stop all work in the background."""
        self._closing.set()
        self._first_lessons.join()
        self.suggester.close()

    def _learn_existing_labels(self) -> None:
        """The painted images come last, since the latest labels count most."""
        labelled = [name for name in self._images.names if self._masks.has_labels(name)]
        usable = [name for name in labelled if not self._images.is_held_out(name)]
        painted = spaced_subset([name for name in usable if name in self._masks.painted], FIRST_LESSONS)
        others = [name for name in usable if name not in self._masks.painted]
        for name in [*spaced_subset(others, FIRST_LESSONS - len(painted)), *painted]:
            if self._closing.is_set():
                return
            with suppress(FileError):  # the page says what is wrong when the image is opened
                self._learn_saved_labels(name)
        self.version += 1

    def _learn_saved_labels(self, name: str) -> None:
        if name in self._learnt:
            return
        mask = self._masks.read(name).mask
        with self._lock:
            if name not in self._learnt:  # an edit may have come meanwhile, and is newer
                self._learnt.add(name)
                self.suggester.set_labels(name, mask)
