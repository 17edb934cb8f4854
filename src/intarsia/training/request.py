"""What a user asks of one training, before any of it is checked against the data."""

from dataclasses import dataclass
from typing import Any

from intarsia.errors import IntarsiaError
from intarsia.storage.run_folder import RunFolder
from intarsia.training.callbacks import Callbacks
from intarsia.training.folds import Groups
from intarsia.training.given_module import GivenModule
from intarsia.training.losses import LossFunction
from intarsia.training.recipe import make_recipe
from intarsia.training.schedule import Clock

SHARED = ("folds", "minutes")  # the fields that decide each training's share of the time


@dataclass(frozen=True)
class Request:
    """The arguments of `train`, apart from its data.

    Args:
        folder: The run folder.
        clock: The time used so far.
        fields: The recipe's fields that the user gave.
        module: The user's own module, if any.
        loss: The user's own loss, if any.
        callbacks: Are told of progress. They know which fold this training is, if it is one.
        groups: Which images must share a fold.
    """

    folder: RunFolder
    clock: Clock
    fields: dict[str, Any]
    module: GivenModule | None
    loss: LossFunction | None
    callbacks: Callbacks
    groups: Groups | None = None

    @property
    def is_fold(self) -> bool:
        """Whether this is one of the trainings of a cross-validation, and so has no folds of its own."""
        return self.callbacks.fold is not None

    def own_fields(self, record: dict[str, Any] | None = None) -> dict[str, Any]:
        """The fields of this one training. The folds and the final model share `minutes` equally.

        Args:
            record: That of the run to resume, which knows its folds.
        """
        stored_folds = record["recipe"].get("folds") if record and record.get("division") else None
        asked = make_recipe({"folds": stored_folds} | {key: self.fields[key] for key in SHARED if key in self.fields})
        if self.groups is not None and not asked.folds:
            raise IntarsiaError("--groups keeps images in one fold, so it needs --folds.")
        if asked.folds and asked.minutes and not self.is_fold:
            return self.fields | {"minutes": asked.minutes / (asked.folds + 1)}
        return self.fields
