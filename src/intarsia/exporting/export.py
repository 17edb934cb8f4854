"""`export`: one ONNX file, written only if it is proven to be the same model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx
import torch

from intarsia.data.dataset import Data, Dataset
from intarsia.errors import IntarsiaError
from intarsia.evaluation.selection import Selection
from intarsia.exporting.agreement import images_to_compare, masks_of, require_agreement
from intarsia.exporting.quantise import quantise
from intarsia.inference.engines import OnnxRuntimeEngine
from intarsia.inference.engines.pytorch import TorchEngine
from intarsia.inference.predictor import Model, PredictOptions
from intarsia.models.base import NormalisedNetwork
from intarsia.models.own_module import MissingCodeError
from intarsia.storage.card import Card
from intarsia.storage.checkpoint import read_network
from intarsia.storage.importers.sources import is_foreign
from intarsia.storage.onnx_file import is_checkpoint, read_onnx
from intarsia.storage.onnx_writing import require_replaceable, with_card
from intarsia.storage.recall import open_for_models
from intarsia.storage.run_folder import model_file
from intarsia.storage.tracing.graph import onnx_bytes
from intarsia.utils.console import log
from intarsia.utils.files import PathLike, write_file


@dataclass(frozen=True)
class ExportResult:
    """What `export` wrote, and how it was checked.

    Args:
        path: The ONNX file.
        agreement: The share of pixels on which the float ONNX model and PyTorch agree. None for a user's own module,
            in a process that lacks its code, and for an int8 file whose network is only copied.
        miou_before: For int8, the float model's validation mIoU.
        miou_after: For int8, the written model's validation mIoU.
        float_layers: For int8, how many convolutions were left in float.
        end_to_end_agreement: For an end-to-end file, the share of pixels on which it, run alone, agrees with `predict`.
    """

    path: Path
    agreement: float | None
    miou_before: float | None = None
    miou_after: float | None = None
    float_layers: int | None = None
    end_to_end_agreement: float | None = None


def export(
    model: PathLike,
    *,
    out: PathLike,
    int8: bool = False,
    end_to_end: bool = False,
    scale: float | None = None,
    data: Data | None = None,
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
        end_to_end: Whether the graph goes from an image of any size to its mask, and not from a batch to its logits.
        scale: For an end-to-end file, the factor that brings its images to the training images' magnification. The
            default is 1, or that of `model` if it is an end-to-end file.
        data: A dataset. Its images replace synthetic ones in the check, and calibrate and validate an int8 model.
        max_loss: The points of validation mIoU that int8 may lose. A dominant background does not count.
        options: For another project's checkpoint, as for `load`. The file keeps them, and the names in `classes`.
        overwrite: Whether to replace an earlier export.
        **data_options: How to read the dataset, as for `open_dataset`.
    """
    out = Path(out)
    file = model_file(model, data_options.get("classes") if is_foreign(model) else None, options)
    require_replaceable(out, file, overwrite)
    if int8 and data is None:
        raise IntarsiaError("--int8 calibrates on training images and checks on validation images. Pass --data.")

    card, module = _read_model(file, int8, end_to_end)
    card = replace(card, end_to_end_scale=_end_to_end_scale(card, end_to_end, scale))
    dataset = None
    if data is not None:
        dataset, provenances = open_for_models(data, [(card, file)], **data_options)
    content = onnx_bytes(card, module.state_dict()) if module and is_checkpoint(file) else _network_bytes(file, card)
    result = ExportResult(out, _agreement_with(module, card, content, dataset, out) if module else None)

    if int8 and dataset:
        dataset.require_valid()
        train = Selection.of(dataset, "train", provenances).samples()
        validation = Selection.of(dataset, "val", provenances)
        if validation.split == "train":
            log.warning("The model was trained on every image, so int8's loss is measured on training images.")
        val = validation.samples()
        quantised = quantise(card, content, dataset, train, val, max_loss)
        content = quantised.content
        card = replace(card, precision="int8")
        result = replace(
            result,
            miou_before=quantised.miou_before,
            miou_after=quantised.miou_after,
            float_layers=quantised.float_layers,
        )
    if end_to_end:
        from intarsia.exporting.end_to_end.checked import checked_end_to_end  # importing it compiles its scripts

        content, agreement = checked_end_to_end(out, card, content, dataset)
        result = replace(result, end_to_end_agreement=agreement)
    write_file(out, content, durable=True)
    return result


def _read_model(file: Path, int8: bool, end_to_end: bool) -> tuple[Card, NormalisedNetwork | None]:
    """There is no network for an int8 file or a user's own module. Their graphs were checked when they were made."""
    if not is_checkpoint(file) and not int8:
        card, _ = read_onnx(file)
        if card.precision == "int8" and (end_to_end or card.end_to_end_scale):
            return card, None
    try:
        return read_network(file)
    except MissingCodeError:
        if is_checkpoint(file):
            raise
        return read_onnx(file)[0], None


def _agreement_with(module: NormalisedNetwork, card: Card, content: bytes, dataset: Dataset | None, out: Path) -> float:
    original = Model(card, TorchEngine(module, torch.device("cpu")))
    exported = Model(card, OnnxRuntimeEngine(content))
    return require_agreement(out, "PyTorch's", masks_of(original), masks_of(exported), images_to_compare(card, dataset))


def _end_to_end_scale(card: Card, end_to_end: bool, scale: float | None) -> float | None:
    if scale is not None and not end_to_end:
        raise IntarsiaError("Only an end-to-end file resizes its images. Pass --end-to-end, or leave out --scale.")
    if not end_to_end:
        return None
    scale = PredictOptions(scale=scale).scale or card.end_to_end_scale or 1.0
    preprocessing = card.preprocessing
    fitting = preprocessing.fitting
    if fitting and fitting.fit != "stretch" and preprocessing.dtype != "uint8":
        raise IntarsiaError(f"An end-to-end graph has fit={fitting.fit} only for uint8 images. Leave out --end-to-end.")
    if (preprocessing.letterbox or fitting) and scale != 1:
        raise IntarsiaError("This model brings every image to one size, whatever its scale. Leave out --scale.")
    return scale


def _network_bytes(file: Path, card: Card) -> bytes:
    """The network of an ONNX file, with another card."""
    _, content = read_onnx(file)
    return with_card(onnx.load_from_string(content), card)
