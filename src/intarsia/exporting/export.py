"""`export`: one ONNX file, written only if it is proven to be the same model."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from intarsia.classes import Array
from intarsia.data.dataset import Dataset
from intarsia.errors import FileError, IntarsiaError
from intarsia.evaluation.selection import Selection
from intarsia.exporting.graph import onnx_bytes
from intarsia.exporting.quantise import quantise
from intarsia.inference.engines import OnnxRuntimeEngine
from intarsia.inference.engines.pytorch import TorchEngine
from intarsia.inference.inputs import synthetic_image
from intarsia.inference.predictor import Model, PredictOptions
from intarsia.storage.card import Card
from intarsia.storage.checkpoint import read_network
from intarsia.storage.importers.sources import is_foreign
from intarsia.storage.onnx_file import is_checkpoint
from intarsia.storage.onnx_writing import require_replaceable
from intarsia.storage.recall import open_for_models
from intarsia.storage.run_folder import model_file
from intarsia.utils.console import log
from intarsia.utils.files import PathLike, write_file
from intarsia.utils.sequences import spaced_subset

LEAST_AGREEMENT = 0.999  # rounding decides a few pixels where two classes tie
IMAGES_COMPARED = 8
SYNTHETIC_SHAPES = ((97, 131), (256, 192), (360, 480))


@dataclass(frozen=True)
class ExportResult:
    """What `export` wrote, and how it was checked.

    Args:
        path: The ONNX file.
        agreement: The share of pixels on which the float ONNX model and PyTorch agree.
        miou_before: For int8, the float model's validation mIoU.
        miou_after: For int8, the written model's validation mIoU.
        float_layers: For int8, how many convolutions were left in float.
    """

    path: Path
    agreement: float
    miou_before: float | None = None
    miou_after: float | None = None
    float_layers: int | None = None


def export(
    model: PathLike,
    *,
    out: PathLike,
    int8: bool = False,
    data: PathLike | Dataset | None = None,
    max_loss: float = 0.5,
    options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    **data_options: Any,
) -> ExportResult:
    """Write a model as one ONNX file, after checking that its masks are those of PyTorch.

    Args:
        model: A run folder, a checkpoint or an ONNX file.
        out: The file to write, which ends in `.onnx`.
        int8: Whether to quantise the model. That needs `data`.
        data: A dataset. Its images replace synthetic ones in the check, and calibrate and validate an int8 model.
        max_loss: The points of validation mIoU that int8 may lose.
        options: For another project's checkpoint, as for `load`. The file keeps them, and the names in `classes`.
        overwrite: Whether to replace an earlier export.
        **data_options: How to read the dataset, as for `open_dataset`.
    """
    out = Path(out)
    file = model_file(Path(model), data_options.get("classes") if is_foreign(model) else None, options)
    require_replaceable(out, file, overwrite)
    if int8 and data is None:
        raise IntarsiaError("--int8 calibrates on training images and checks on validation images. Pass --data.")

    card, module = read_network(file)
    dataset = None
    if data is not None:
        dataset, provenances = open_for_models(data, [(card.provenance, file)], **data_options)
    content = onnx_bytes(card, module.state_dict()) if is_checkpoint(file) else file.read_bytes()

    original = Model(card, TorchEngine(module, torch.device("cpu")))
    exported = Model(card, OnnxRuntimeEngine(content))
    agreement = _agreement(original, exported, _images_to_compare(card, dataset))
    if agreement < LEAST_AGREEMENT:
        raise FileError(out, f"was not written: its masks agree with PyTorch's on only {agreement:.2%} of the pixels.")
    result = ExportResult(out, agreement)
    del exported  # its session need not take up memory while int8 models are built

    if int8 and dataset:
        dataset.require_valid()
        train = Selection.of(dataset, "train", provenances).samples()
        validation = Selection.of(dataset, "val", provenances)
        if validation.split == "train":
            log.warning("The model was trained on every image, so int8's loss is measured on training images.")
        val = validation.samples()
        quantised = quantise(card, content, dataset, train, val, max_loss)
        content = quantised.content
        result = replace(
            result,
            miou_before=quantised.miou_before,
            miou_after=quantised.miou_after,
            float_layers=quantised.float_layers,
        )
    write_file(out, content, durable=True)
    return result


def _images_to_compare(card: Card, dataset: Dataset | None) -> Iterator[Array]:
    if dataset:
        return (sample.read_image() for sample in spaced_subset(dataset.samples, IMAGES_COMPARED))
    return (synthetic_image(card.preprocessing, shape) for shape in SYNTHETIC_SHAPES)


def _agreement(first: Model, second: Model, images: Iterable[Array]) -> float:
    """The share of the pixels to which two models give the same class."""
    name = "an image of --data"
    same = 0
    total = 0
    for image in images:
        first_mask = first.segment(image, name, PredictOptions()).mask
        second_mask = second.segment(image, name, PredictOptions()).mask
        same += int((first_mask == second_mask).sum())
        total += first_mask.size
    return same / total
