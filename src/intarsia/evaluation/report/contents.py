"""All that a report is written from."""

import csv
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from intarsia.errors import FileError
from intarsia.evaluation.detection import Record
from intarsia.evaluation.evaluator import Evaluator
from intarsia.evaluation.metrics import Scores
from intarsia.storage.run_folder import RunFolder
from intarsia.utils.files import read_text

FEWEST_STEPS = 50  # that a training can learn from


class Figure(NamedTuple):
    """A score with its 95% interval.

    Args:
        label: The score's name.
        value: The score, from 0 to 1.
        low: The interval's low end, or NaN if there is no interval.
        high: Its high end.
    """

    label: str
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Report:
    """An evaluation, and what is known of the model behind it.

    Args:
        evaluator: What made the scores. It predicts the pictured images again.
        scores: The evaluation.
        source: The model or the folder of masks, or None for a model that has no file.
        split: The name of the split that was scored.
        notes: Sentences that the reader should know before trusting the scores.
        shortfalls: The ways in which the model's training has not learnt.
        history: The rows of that training's history, with `step`, `epoch`, `loss` and `val_miou`.
        estimate: The score on new images, where it is known from elsewhere and `scores` is not held out.
        is_teachers: Whether that estimate is the score of the model's teacher.
        crops: Augmented training crops, each as the data URIs of its image and its mask.
    """

    evaluator: Evaluator
    scores: Scores
    source: Path | None
    split: str
    notes: Sequence[str] = ()
    shortfalls: Sequence[str] = ()
    history: Sequence[dict[str, Any]] = ()
    estimate: Figure | None = None
    is_teachers: bool = False
    crops: Sequence[tuple[str, str]] = ()

    def with_its_run(self) -> Report:
        """Where the source is a run's own `model.onnx`, name the run instead, and add its history."""
        run = RunFolder.around(self.source) if self.source else None
        if run is None or self.source != run.onnx:
            return self
        return replace(self, source=run.path, history=_read_history(run.path / "history.csv"))

    @property
    def title(self) -> str:
        """The page's heading, with the short names of the model and the data."""
        name = _base_name(self.source) if self.source else "the model"
        return f"Evaluation of {name} on {_base_name(self.evaluator.dataset.root)}"

    @property
    def lead(self) -> Figure:
        """The score that the page leads with."""
        headline = self.scores.headline
        return self.estimate or Figure(headline.label, headline.value, *self.scores.headline_interval)

    @property
    def verdicts(self) -> Record | None:
        """The scores by image, where the model is tuned to pass or fail images. The page then opens with them."""
        detection = self.scores.detection
        return detection.by_image if self.evaluator.is_tuned and detection and detection.is_pass_or_fail else None

    @property
    def took_few_steps(self) -> bool:
        """Whether the history shows a training that was too short to learn from."""
        steps = self.history[-1].get("step") if self.history else None
        return steps is not None and steps < FEWEST_STEPS

    @property
    def background(self) -> int | None:
        """The class that dominates, or else the one that is called the background, if there is either."""
        dominant = self.scores.headline.background
        return self.scores.class_list.background if dominant is None else dominant

    @property
    def validations(self) -> list[tuple[float, float]]:
        """The epoch and the mIoU of each validation during training."""
        return [(row["epoch"], row["val_miou"]) for row in self.history if row["val_miou"] is not None]


def _read_history(file: Path) -> list[dict[str, Any]]:
    """The history only informs the advice, so a file that was deleted or edited must not stop an evaluation."""
    history = []
    try:
        for row in csv.DictReader(read_text(file).splitlines()):
            val_miou = float(row["val_miou"]) if row["val_miou"] else None
            step = int(row["step"]) if row.get("step") else None
            history.append(
                {"step": step, "epoch": float(row["epoch"]), "loss": float(row["loss"]), "val_miou": val_miou}
            )
    except FileError, KeyError, TypeError, ValueError:
        return []
    return history


def _base_name(path: Path) -> str:
    """The last part of a path, which `.` has too. Links are not followed."""
    return os.path.basename(os.path.abspath(path))
