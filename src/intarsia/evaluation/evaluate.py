"""The public functions: `evaluate` a model, `score` masks, and `compare` two models."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from intarsia.data.dataset import Data, Dataset
from intarsia.data.options import GivenClasses
from intarsia.errors import FileError, IntarsiaError, list_some
from intarsia.evaluation.comparison import Comparison
from intarsia.evaluation.evaluator import Evaluator, model_evaluator
from intarsia.evaluation.mask_folder import array_evaluator, folder_evaluator
from intarsia.evaluation.matching import MATCH_IOU
from intarsia.evaluation.metrics import Scores
from intarsia.evaluation.report.contents import Report
from intarsia.evaluation.selection import Selection
from intarsia.inference.predictor import Model, PredictOptions, load
from intarsia.storage.decisions import ByClass
from intarsia.storage.importers.class_names import ClassCountError
from intarsia.storage.importers.sources import is_foreign
from intarsia.storage.recall import open_for_models
from intarsia.utils.console import log
from intarsia.utils.files import PathLike, atomic, require_empty

if TYPE_CHECKING:
    from torch import nn

    from intarsia.inference.modules import Normalisation


def evaluate(
    model: "PathLike | Model | nn.Module",  # noqa: UP037 (torch is not imported, and signatures must be readable)
    data: Data,
    *,
    split: str = "val",
    out: PathLike | None = None,
    tile: int | None = None,
    flip: bool = False,
    scales: Sequence[float] = (1,),
    scale: float | None = None,
    threshold: ByClass | None = None,
    min_area: ByClass | None = None,
    separate: bool | None = None,
    background: str | None = None,
    match_iou: float = MATCH_IOU,
    engine: str | None = None,
    device: str | None = None,
    options: Mapping[str, Any] | None = None,
    normalisation: "Normalisation | None" = None,  # noqa: UP037
    **data_options: Any,
) -> Scores:
    """Score a model. On `val` and `test`, the images that it was trained on are left out.

    Args:
        model: A run folder, a checkpoint, an exported file, a loaded model, or a module from images to logits.
        data: What `open_dataset` takes. It is read as the model's own data was, as far as that applies to it.
        split: `train`, `val`, `test` or `all`.
        out: A new folder for the tables, charts and report.
        tile: The side of the tiles to predict in. By default only large images are tiled.
        flip: Whether to average with the mirror image.
        scales: The sizes to average over.
        scale: The factor that brings the images to the training images' magnification. By default it is chosen.
        threshold: The probability from which a pixel is given a class, as for `predict`.
        min_area: The fewest pixels that a predicted object may have, as for `predict`.
        separate: Whether to split touching objects, as for `predict`.
        background: The name of the class that forms no objects. By default its name must say that it is one.
        match_iou: The least intersection over union at which a predicted object matches a labelled one.
        engine: `onnxruntime`, `openvino` or `torch`.
        device: `cpu`, `cuda`, `cuda:N` or `mps`.
        options: For another project's checkpoint, as for `load`. Its classes take their names from the data.
        normalisation: The mean and the standard deviation of the input of a module.
        **data_options: `format`, `classes` and `void`, as for `open_dataset`.
    """
    settings = PredictOptions(
        tile=tile,
        flip=flip,
        scales=scales,
        scale=scale,
        threshold=threshold,
        min_area=min_area,
        separate=separate,
        background=background,
    )
    _require_iou(match_iou)
    _require_free(out)
    if hasattr(model, "state_dict"):  # a module, which is told without importing torch
        from intarsia.inference.modules import module_as_model

        if engine not in (None, "torch"):
            raise IntarsiaError("A module runs on torch. Leave out `engine`.")
        loaded, data = module_as_model(cast("nn.Module", model), data, normalisation, device, data_options)
    elif normalisation is not None:
        raise IntarsiaError("normalisation is for a module. A stored model has its own.")
    elif is_foreign(model):
        loaded = _load_foreign(cast("PathLike", model), engine, device, options, data_options.get("classes"))
    else:
        loaded = load(cast("PathLike | Model", model), engine=engine, device=device, options=options)
    dataset, selection = _open_split(data, split, [loaded], data_options)
    if is_foreign(model):
        _name_classes_after(dataset, loaded)
    evaluator = model_evaluator(loaded, dataset, selection.candidates, settings)
    evaluator.match_iou = match_iou
    return _score_and_report(evaluator, selection, loaded.file, out)


def score(
    predictions: PathLike | Iterable[Any],
    data: Data,
    *,
    split: str = "val",
    out: PathLike | None = None,
    mask_values: str | None = None,
    match_iou: float = MATCH_IOU,
    **data_options: Any,
) -> Scores:
    """Score masks that any tool made.

    Args:
        predictions: A folder with a mask of the same stem for each image, or a mask for each in the images' order.
        data: What `open_dataset` takes.
        split: `train`, `val`, `test` or `all`.
        out: A new folder for the tables, charts and report.
        mask_values: `index` or `dataset`, where the masks could hold either.
        match_iou: The least intersection over union at which a predicted object matches a labelled one.
        **data_options: `format`, `classes` and `void`, as for `open_dataset`.
    """
    _require_iou(match_iou)
    _require_free(out)
    dataset, selection = _open_split(data, split, models=[], data_options=data_options)
    folder = None
    if isinstance(predictions, str | os.PathLike):
        folder = Path(predictions)
        evaluator = folder_evaluator(folder, dataset, selection.candidates, mask_values)
    else:
        evaluator = array_evaluator(predictions, dataset, selection.candidates, mask_values)
    evaluator.match_iou = match_iou
    return _score_and_report(evaluator, selection, folder, out)


def compare(
    first: PathLike | Model,
    second: PathLike | Model,
    data: Data,
    *,
    split: str = "val",
    out: PathLike | None = None,
    engine: str | None = None,
    device: str | None = None,
    **data_options: Any,
) -> Comparison:
    """Compare two models on the same images. On `val` and `test`, neither was trained on any of them.

    Args:
        first: A run folder, a checkpoint, an exported file or a loaded model.
        second: The model to compare it with.
        data: What `open_dataset` takes. A class that either model ignored in training is ignored.
        split: `train`, `val`, `test` or `all`.
        out: A new folder for the tables.
        engine: `onnxruntime`, `openvino` or `torch`.
        device: `cpu`, `cuda`, `cuda:N` or `mps`.
        **data_options: `format`, `classes` and `void`, as for `open_dataset`.
    """
    first_model = load(first, engine=engine, device=device)
    second_model = load(second, engine=engine, device=device)
    _require_free(out)
    dataset, selection = _open_split(data, split, [first_model, second_model], data_options)
    first_evaluator = model_evaluator(first_model, dataset, selection.candidates)
    second_evaluator = model_evaluator(second_model, dataset, selection.candidates)
    comparison = Comparison(
        first=_score_selection(first_evaluator, selection),
        second=_score_selection(second_evaluator, selection),
    )
    if out is not None:
        from intarsia.evaluation.report.tables import write_comparison

        with atomic(Path(out).resolve()) as folder:
            write_comparison(folder, comparison)
    return comparison


def _load_foreign(
    model: PathLike,
    engine: str | None,
    device: str | None,
    options: Mapping[str, Any] | None,
    classes: GivenClasses | None,
) -> Model:
    """`--classes` names the checkpoint's classes as well as the data's, if there are as many."""
    try:
        return load(model, engine=engine, device=device, options=options, classes=classes)
    except ClassCountError:
        return load(model, engine=engine, device=device, options=options)


def _name_classes_after(dataset: Dataset, model: Model) -> None:
    """Give the unnamed classes of another project's model the data's names, if it has as many."""
    classes = dataset.classes
    if classes.named and len(classes) == len(model.classes) and not model.classes.named:
        log.info("The model's classes are taken for the data's, in this order: %s.", list_some(classes.names, 30))
        model.card = replace(model.card, classes=classes)


def _require_iou(match_iou: float) -> None:
    if not 0 <= match_iou <= 1:
        raise IntarsiaError(f"--match-iou is a share from 0 (any overlap) to 1, such as 0.5, and not {match_iou:g}.")


def _require_free(out: PathLike | None) -> None:
    """Refuse a folder that is in use before the work, rather than after it."""
    if out is not None:
        require_empty(Path(out))


def _open_split(
    data: Data, split: str, models: Sequence[Model], data_options: dict[str, Any]
) -> tuple[Dataset, Selection]:
    """Open the data as the models' own data was read, and choose the images to score."""
    dataset, provenances = open_for_models(data, [(model.card, model.file) for model in models], **data_options)
    dataset.require_valid(split)
    selection = Selection.of(dataset, split, provenances)
    if selection.validated_on is not None:  # the images of any split may be read
        dataset.require_valid("train")
    return dataset, selection


def _score_selection(
    evaluator: Evaluator, selection: Selection, *, curve: bool = False, suspects: bool = False
) -> Scores:
    scores = evaluator.score(curve=curve, suspects=suspects, selection=selection)
    if not scores.confusion.any():
        cause = f"has only void pixels in its {selection.split} split, so there is nothing to score."
        raise FileError(selection.root, cause)
    return scores


def _score_and_report(evaluator: Evaluator, selection: Selection, source: Path | None, out: PathLike | None) -> Scores:
    # Only the report shows suspected label errors, so they are not looked for without one.
    scores = _score_selection(evaluator, selection, curve=True, suspects=out is not None)
    if out is not None:
        from intarsia.evaluation.report.page import write_report  # loads Jinja2

        report = Report(evaluator, scores, source=source, split=selection.split).with_its_run()
        with atomic(Path(out).resolve()) as folder:
            write_report(folder, report)
    return scores
