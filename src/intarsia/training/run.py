"""What `train` returns."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from intarsia.training.few_labels.findings import Estimate
from intarsia.training.folds import FoldScores


@dataclass(frozen=True)
class Run(os.PathLike[str]):
    """The outcome of a training. It can be given wherever a MODEL is taken.

    Args:
        path: The run folder.
        miou: The best validation mIoU or the cross-validated one. None if the run has neither.
        finished: False after Ctrl-C or SIGTERM, or if a callback stopped it.
        history: The loss, the learning rate and any validation score, at points through the run.
        data_wait: The share of the loop's time that was spent waiting for batches.
        shortfalls: The ways in which the run has not learnt, a sentence each.
        score: The score to lead with, and its confidence interval. It is None after Ctrl-C or SIGTERM, and where no
            image could be left out for it.
        cross_validated: Whether the scores come from cross-validation, because every labelled image was trained on.
        taught: How many images a teacher labelled for the model to learn from.
        notes: What was measured and done before the first step, a sentence each.
        cautions: What the score does not say, a sentence each.
        folds: The scores of the cross-validation that `folds` asked for.
        interrupted: Whether Ctrl-C or SIGTERM came, so that a program's loop over trainings can end too.
    """

    path: Path
    miou: float | None
    finished: bool
    history: list[dict[str, Any]] = field(repr=False)  # it would fill a notebook's screen
    data_wait: float
    shortfalls: tuple[str, ...] = ()
    score: Estimate | None = None
    cross_validated: bool = False
    taught: int = 0
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    folds: FoldScores | None = None
    interrupted: bool = False

    @property
    def learnt(self) -> bool:
        """False if the run was too short, does no better than a blind guess, or never saw one of its classes."""
        return not self.shortfalls

    def __fspath__(self) -> str:
        return str(self.path)
