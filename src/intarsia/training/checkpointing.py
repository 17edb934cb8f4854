"""A run's checkpoints and its exported model, written so that a crash at any moment leaves a run that resumes."""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from torch import Tensor

from intarsia.errors import FileError
from intarsia.storage.card import Card
from intarsia.storage.checkpoint import WEIGHTS, Checkpoint, DamagedCheckpointError
from intarsia.storage.run_folder import RunFolder
from intarsia.storage.tracing.graph import onnx_bytes
from intarsia.utils.console import log
from intarsia.utils.files import write_file


@dataclass
class Progress:
    """All that a checkpoint needs beside tensors. The order of the data and the random state follow from `step`.

    Args:
        step: The number of steps taken.
        crops: The number of crops seen, over all ranks.
        done: The share of the run that is done.
        seconds: The time used, over all attempts.
        next_validation: The value of `done` at which to validate next, or 0 before the run starts.
        validation_seconds: How long the last validation took.
        best_miou: The best validation mIoU, or None before the first validation.
        history: The rows of the run's history.
    """

    step: int = 0
    crops: int = 0
    done: float = 0
    seconds: float = 0
    next_validation: float = 0
    validation_seconds: float = 0
    best_miou: float | None = None
    history: list[dict[str, Any]] = field(default_factory=list)

    def to_json(self) -> str:
        """The text that a checkpoint stores."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read what a checkpoint stored.

        Args:
            text: What `to_json` gave.
        """
        return cls(**json.loads(text))


def best_checkpoint(folder: RunFolder) -> Checkpoint:
    """A run's best checkpoint, or its last one where there is no valid best one.

    Args:
        folder: The run folder.
    """
    best = folder.checkpoint("best")
    last = folder.checkpoint("last")
    try:
        return Checkpoint.read(best if best.exists() else last)
    except FileError as error:
        log.warning("%s The last checkpoint is exported in its place.", error)
        return Checkpoint.read(last)


class Checkpointer:
    """Writes and finds the checkpoints of one run. Only rank 0 calls it.

    Args:
        folder: The run folder.
        card: Describes the model, and is stored in every file.
    """

    def __init__(self, folder: RunFolder, card: Card) -> None:
        self.folder = folder
        self.card = card

    def save_start(self, weights: dict[str, Tensor]) -> None:
        """Keep the starting weights until the first checkpoint, since their source may move or change.

        Args:
            weights: The network's state dict before the first step.
        """
        self._write("start", Checkpoint(self.card, {WEIGHTS: weights}))

    def save_best(self, weights: dict[str, Tensor]) -> None:
        """Make some weights the run's model.

        Args:
            weights: The state dict with the best validation score so far.
        """
        self._export(weights)  # first, so that no crash can leave the model older than the best checkpoint
        self._write("best", Checkpoint(self.card, {WEIGHTS: weights}))

    def save_last(self, groups: dict[str, dict[str, Tensor]], progress: Progress) -> None:
        """Save all that resuming needs. At every moment, "last" or "previous" holds a whole checkpoint.

        Args:
            groups: The tensors of the training state.
            progress: How far the run has come.
        """
        if not self.folder.checkpoint("best").exists():  # until the first validation, the newest weights serve
            self._export(groups[WEIGHTS])
        self._write(".fresh", Checkpoint(self.card, groups, progress.to_json()))
        last = self.folder.checkpoint("last")
        if last.exists():
            os.replace(last, self.folder.checkpoint("previous"))
        os.replace(self.folder.checkpoint(".fresh"), last)
        self.folder.checkpoint("start").unlink(missing_ok=True)

    def export_best(self) -> None:
        """Export the best checkpoint, or the last one where there is no valid best one."""
        self._export(best_checkpoint(self.folder).groups[WEIGHTS])

    def load_start(self) -> Checkpoint | None:
        """What `save_start` kept, if it is still there."""
        start = self.folder.checkpoint("start")
        return Checkpoint.read(start) if start.exists() else None

    def load_latest(self) -> Checkpoint | None:
        """The newest valid checkpoint to resume from, or None if the run stopped before its first."""
        damaged: list[DamagedCheckpointError] = []
        for name in ("last", "previous"):
            path = self.folder.checkpoint(name)
            if not path.exists():
                continue
            try:
                checkpoint = Checkpoint.read(path)
            except DamagedCheckpointError as error:
                damaged.append(error)
                continue
            for fault in damaged:  # set aside, so that the next save cannot put it in the valid one's place
                log.warning("%s Resuming from the checkpoint before it, %s.", fault, path.name)
                os.replace(fault.file, f"{fault.file}.damaged")
            return checkpoint
        if damaged:
            newest = damaged[0]
            raise FileError(newest.file, f"{newest.cause} No valid checkpoint is left. Train again with a new --out.")
        return None

    def _write(self, name: str, checkpoint: Checkpoint) -> None:
        write_file(self.folder.checkpoint(name), checkpoint.to_bytes(), durable=True)

    def _export(self, weights: dict[str, Tensor]) -> None:
        """Write the ONNX file that the run folder serves."""
        write_file(self.folder.onnx, onnx_bytes(self.card, weights), durable=True)
