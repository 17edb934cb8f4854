"""The files of a run folder, and which of them holds the run's model."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intarsia.data.options import GivenClasses
from intarsia.data.predicted_files import TAUGHT_FOLDER
from intarsia.data.splits.lists import SPLITS_FOLDER
from intarsia.errors import FileError, IntarsiaError
from intarsia.storage.importers.sources import is_foreign
from intarsia.storage.migrations import RECORD_STEPS, upgrade
from intarsia.storage.safetensors_header import read_header
from intarsia.utils.files import PathLike, read_json


@dataclass(frozen=True)
class RunFolder:
    """The paths inside the folder that a training run writes.

    Args:
        path: The folder, which need not exist yet.
    """

    path: Path

    @classmethod
    def around(cls, model_file: Path) -> RunFolder | None:
        """The run that a model file lies in, if it lies in one.

        Args:
            model_file: A file in a run folder, or one folder further down, as a checkpoint is.
        """
        for parent in model_file.parents[:2]:
            run = cls(parent)
            if run.record.is_file():
                return run
        return None

    @property
    def record(self) -> Path:
        """The JSON file with all that was settled before the first step, which resuming reads."""
        return self.path / "run.json"

    @property
    def recipe(self) -> Path:
        """The run's settings, as a recipe file."""
        return self.path / "recipe.toml"

    @property
    def onnx(self) -> Path:
        """The exported model."""
        return self.path / "model.onnx"

    @property
    def splits(self) -> Path:
        """The folder that lists the images of each split."""
        return self.path / SPLITS_FOLDER

    def checkpoint(self, name: str) -> Path:
        """The path of a checkpoint.

        Args:
            name: `best`, `last`, `previous`, or `start` for the weights that `--init` gave.
        """
        return self.path / "checkpoints" / f"{name}.safetensors"

    def taught_mask(self, number: int) -> Path:
        """The path of a mask that a teacher made.

        Args:
            number: Its place in the record's list of taught images.
        """
        return self.path / TAUGHT_FOLDER / f"{number:05}.png"

    def read_record(self) -> dict[str, Any]:
        """The content of `record`, upgraded to the current format version."""
        record = read_json(self.record)
        if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
            raise FileError(self.record, "is not the record of an intarsia run.")
        return upgrade(record, RECORD_STEPS, self.record)

    def is_model_stale(self) -> bool:
        """Whether `model.onnx` lacks the best checkpoint's weights.

        A run of format version 1 exported only when it stopped, so one that was then resumed and crashed kept an
        older model. File times do not survive copying, so this looks for the classifier's bytes, which both files
        store alike.
        """
        has_finished = (self.path / "report/report.html").exists()
        if has_finished:  # finishing includes an export
            return False
        try:
            classifier = _tensor_bytes(self.checkpoint("best"), "weights/network.classifier.weight")
            return classifier not in self.onnx.read_bytes()
        except OSError, ValueError, KeyError:  # one of the two files is missing or damaged
            return False


def model_file(model: PathLike, classes: GivenClasses | None = None, options: Mapping[str, Any] | None = None) -> Path:
    """The file that holds a model's weights, in one of our formats.

    Args:
        model: A run folder, a checkpoint or an ONNX file. Another project's checkpoint is converted.
        classes: The names of the classes, for another project's checkpoint.
        options: What else the user states of such a checkpoint.
    """
    if not isinstance(model, str | os.PathLike):
        remedy = "Give a run or a model file. Only `train` and `evaluate` take an nn.Module."
        raise IntarsiaError(f"The model cannot be a {type(model).__name__}. {remedy}")
    model = Path(model)
    if is_foreign(model):
        from intarsia.storage.importers.cache import converted_file  # loads every dataset format

        return converted_file(model, classes, options or {})
    if model.exists() and (classes or options):
        raise FileError(model, "carries its own classes and settings. Leave out --classes and --option.")
    if model.is_file():
        return model
    if not model.exists():
        raise FileError(model, "does not exist. Give a run folder, a checkpoint or an exported ONNX file.")

    run = RunFolder(model)
    if run.record.exists():
        run.read_record()  # refuses a damaged record, or one of a newer format version
    if run.is_model_stale():
        return run.checkpoint("best")
    in_order_of_preference = (run.onnx, run.checkpoint("best"), run.checkpoint("last"), run.checkpoint("previous"))
    for path in in_order_of_preference:
        if path.is_file():
            return path

    if run.record.exists():
        raise FileError(model, "stopped before its first checkpoint. Continue it with `intarsia train --resume`.")
    raise FileError(model, "is not an intarsia run folder. Give the --out of `intarsia train`, or an exported file.")


def _tensor_bytes(checkpoint: Path, name: str) -> bytes:
    """One tensor of a safetensors file."""
    header, origin = read_header(checkpoint)
    start, end = header[name]["data_offsets"]
    with checkpoint.open("rb") as file:
        file.seek(origin + start)
        return file.read(end - start)
