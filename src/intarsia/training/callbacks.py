"""`train(callbacks=...)`: telling a program how its run is going, and letting it stop the run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from intarsia.errors import IntarsiaError
from intarsia.training.checkpointing import Progress
from intarsia.utils.console import log


@dataclass(frozen=True)
class Update:
    """How far a training has come. It is the newest row of its history.

    Args:
        step: The number of steps taken.
        epoch: The number of epochs that they make.
        done: The share of the training that is done, from 0 to 1.
        minutes: The time that it has used.
        learning_rate: The rate of the latest step.
        loss: The mean loss since the update before.
        val_miou: The validation mIoU, if it has just been measured.
        best_miou: The best validation mIoU so far.
        fold: The number of the fold that is being trained, from 1. None for the run's own model.
    """

    step: int
    epoch: float
    done: float
    minutes: float
    learning_rate: float
    loss: float
    val_miou: float | None
    best_miou: float | None
    fold: int | None = None


Callback = Callable[[Update], Any]  # it returns True to stop the training


class Callbacks:
    """The callbacks of one training.

    Args:
        functions: One callback, or several.
        fold: The number of the fold that is being trained, if one is.

    Attributes:
        has_stopped: Whether any of them has asked to stop.
    """

    def __init__(self, functions: Callback | Iterable[Callback] | None, fold: int | None = None) -> None:
        functions = functions or ()
        self.functions = list(functions) if isinstance(functions, Iterable) else [functions]
        if not all(map(callable, self.functions)):
            raise IntarsiaError("callbacks are functions, each of which is called with the training's progress.")
        self.fold = fold
        self.has_stopped = False

    def __call__(self, progress: Progress) -> bool:
        """Tell each of them of the newest row of the history. Returns whether to stop.

        Args:
            progress: How far the training has come.
        """
        row = {name: value for name, value in progress.history[-1].items() if name != "time"}
        scores = [each["val_miou"] for each in progress.history if each["val_miou"] is not None]
        update = Update(**row, done=progress.done, best_miou=max(scores, default=None), fold=self.fold)
        answers = [function(update) for function in self.functions]
        self.has_stopped = any(map(_is_true, answers))
        if self.has_stopped:  # a progress bar's `update`, for one, returns True without meaning this
            log.warning("A callback returned True, so the training stops at step %d.", update.step)
        return self.has_stopped


def _is_true(answer: object) -> bool:
    """Only a boolean counts, since a callback such as `file.write` returns something by the way."""
    if isinstance(answer, Tensor):
        return answer.dtype == torch.bool and bool(answer.all())
    return isinstance(answer, bool | np.bool_) and bool(answer)
