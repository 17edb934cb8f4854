"""All that the server holds for one folder, and how `--classes` and `--model` set it up."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from intarsia.classes import VOID, name_key
from intarsia.data.manifest.description import root_of
from intarsia.data.options import DataOptions
from intarsia.data.painted.folder import PaintedFolder, painted_further_up
from intarsia.data.problems import summarise
from intarsia.errors import FileError, IntarsiaError, list_some
from intarsia.inference.predictor import load
from intarsia.labelling.assistant import Assistant
from intarsia.labelling.class_list import ClassList
from intarsia.labelling.images import Images, open_without_painted
from intarsia.labelling.masks import Masks
from intarsia.labelling.training_job import TrainingJob
from intarsia.utils.console import log
from intarsia.utils.files import PathLike


class Workspace:
    """A folder that is being labelled.

    Args:
        data: The folder or its manifest.
        options: How to read it. Its `classes` are added, and name the values of masks that have no names.
        model: A model to suggest with.
        train_options: The options of the command line for the Train button.
    """

    def __init__(self, data: PathLike, options: DataOptions, model: PathLike | None, train_options: Sequence[str]):
        model_classes = None if model is None else load(model).classes  # a mistake shows before anything is written
        _refuse_if_painted_further_up(root_of(data))
        dataset = open_without_painted(data, replace(options, classes=None))
        hiding_labels = (found for found in dataset.problems if found.severity == "error" or found.kind == "unread")
        for line in summarise(hiding_labels):
            log.warning("%s", line)
        self.folder = PaintedFolder(dataset.root)
        self.images = Images(dataset)
        self.classes = ClassList(self.folder, dataset.mapping)
        if options.classes:
            is_named_on_page = any(entry.name != entry.original for entry in self.classes.entries())
            if not dataset.classes.named and not is_named_on_page:
                self._name_mask_values(data, options)
            self.classes.add([entry.name for entry in options.classes.class_entries])
        elif model_classes and not any(self.classes.names()):
            self.classes.add(model_classes.names)
        if model_classes:
            self._mention_unmatched(model_classes.names)

        self.masks = Masks(self.folder, self.images, self.classes)
        self.training = TrainingJob([str(Path(data).absolute()), *train_options], self.folder.path / "runs")
        self.has_recipe = "--recipe" in train_options
        self.assistant = Assistant(self.images, self.masks)
        try:
            if model is not None and model_classes:
                self.assistant.use_model(Path(model), self.classes.names_for(model_classes.names))
        except IntarsiaError:
            self.close()
            raise

    def train(self, network: str, minutes: float | None) -> None:
        """Start a training whose model will suggest.

        Args:
            network: One of `training_job.NETWORKS`.
            minutes: The time for it, or None to leave that to the recipe.
        """
        names = self.classes.names()
        if sum(map(bool, names)) < 2 or not any(map(self.masks.has_labels, self.images.names)):
            raise IntarsiaError("Paint at least two classes first.")

        def use_model(run: Path) -> None:
            self.assistant.use_model(run, names)
            self.assistant.follow_classes(self.classes.names())

        self.training.start(network, minutes, use_model)

    def close(self) -> None:
        """End the training and the work in the background. The labels are saved already."""
        self.training.close()
        self.assistant.close()

    def _mention_unmatched(self, model_names: Sequence[str]) -> None:
        known = {name_key(name) for name in self.classes.names_for(model_names)}
        unmatched = [name for name in model_names if name_key(name) not in known]
        if 0 < len(unmatched) < len(model_names):  # a model that has none of the classes is refused
            log.warning("The model also knows %s. Add classes so named to have them suggested.", list_some(unmatched))

    def _name_mask_values(self, data: PathLike, options: DataOptions) -> None:
        """Keep the names as renamings, so that `train` needs no `--classes`."""
        own = self.images.dataset.classes
        named = open_without_painted(data, options).classes
        positions = own.lookup_in(named, used=np.zeros(len(own), bool))
        if VOID in positions[: len(own)]:
            found = list_some(own.names)
            raise IntarsiaError(f"The masks' classes have no names yet: {found}. Name them all in --classes, in order.")
        values = self.classes.own_lookup()
        self.classes.rename({int(values[index]): named.names[positions[index]] for index in range(len(own))})


def _refuse_if_painted_further_up(root: Path) -> None:
    """The outer folder has the last word, so its masks would hide what is painted here."""
    outer = painted_further_up(root)
    if outer:
        raise FileError(root, f"has images that were labelled from a folder above it. Give {outer[-1].root} instead.")
