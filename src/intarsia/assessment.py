"""`evaluate`, `score` and `compare`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from intarsia.data.dataset import Dataset, open_dataset
from intarsia.data.layout import Sample
from intarsia.errors import FileError
from intarsia.evaluation.comparison import Comparison
from intarsia.evaluation.metrics import Scores
from intarsia.evaluation.trials import Trial, folder_trial, model_trial
from intarsia.files import PathLike, atomic, require_empty
from intarsia.inference.predictor import Model, Settings, load
from intarsia.runs import select_samples


def evaluate(
    model: PathLike | Model,
    data: PathLike | Dataset,
    *,
    split: str = "val",
    out: PathLike | None = None,
    tile: int | None = None,
    flip: bool = False,
    scales: Sequence[float] = (1,),
    **data_options: Any,
) -> Scores:
    """Score a model on `train`, `val`, `test` or `all`. With `out`, write the tables, charts and report there."""
    settings, loaded = Settings(tile, flip, scales), load(model)
    dataset, samples = _prepare(data, split, out, loaded.file, data_options)
    name = _name(loaded.file.parent if loaded.file.name == "model.onnx" else loaded.file) if loaded.file else "Model"
    return _score(model_trial(loaded, dataset, samples, settings), f"{name} on {_name(dataset.root)}, {split}", out)


def score(
    predictions: PathLike,
    data: PathLike | Dataset,
    *,
    split: str = "val",
    out: PathLike | None = None,
    mask_values: str | None = None,
    **data_options: Any,
) -> Scores:
    """Score a folder of masks that any tool made."""
    dataset, samples = _prepare(data, split, out, None, data_options)
    trial = folder_trial(Path(predictions), dataset, samples, mask_values)
    return _score(trial, f"{_name(Path(predictions))} on {_name(dataset.root)}, {split}", out)


def compare(
    first: PathLike | Model,
    second: PathLike | Model,
    data: PathLike | Dataset,
    *,
    split: str = "val",
    out: PathLike | None = None,
    **data_options: Any,
) -> Comparison:
    """Set two models against each other on the same images."""
    models = load(first), load(second)
    dataset, samples = _prepare(data, split, out, models[0].file, data_options)
    if select_samples(dataset, split, models[1].file) != samples:
        cause = f"has no {split} split, and the two runs made different ones. Run `intarsia split` and train again."
        raise FileError(dataset.root, cause)
    trials = [model_trial(model, dataset, samples) for model in models]
    comparison = Comparison(*(trial.score() for trial in trials))
    if out is not None:
        from intarsia.report.evaluation import write_comparison

        with atomic(Path(out).resolve()) as folder:
            write_comparison(folder, comparison)
    return comparison


def _name(path: Path) -> str:
    return os.path.basename(os.path.abspath(path))


def _prepare(
    data: PathLike | Dataset, split: str, out: PathLike | None, model: Path | None, data_options: dict[str, Any]
) -> tuple[Dataset, list[Sample]]:
    if out is not None:
        require_empty(Path(out))
    dataset = open_dataset(data, **data_options)
    dataset.require_sound(split)
    samples = select_samples(dataset, split, model)
    if not dataset.count_table(samples).any():
        raise FileError(dataset.root, f"has only void pixels in its {split} split, so there is nothing to score.")
    return dataset, samples


def _score(trial: Trial, title: str, out: PathLike | None) -> Scores:
    scores = trial.score(suspects=out is not None)
    if out is not None:
        from intarsia.report.evaluation import write_report

        with atomic(Path(out).resolve()) as folder:
            write_report(folder, title, trial, scores)
    return scores
