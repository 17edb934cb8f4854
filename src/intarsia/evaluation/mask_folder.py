"""Predictions that any tool made, as mask files or as arrays: what the values in them mean."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from intarsia.classes import VOID, Array, Classes, default_colour, pack, voc_colour
from intarsia.data.dataset import CHUNK, Dataset, raise_errors
from intarsia.data.labels.mapping import UNKNOWN, LabelMapping
from intarsia.data.sample import Problem, Sample
from intarsia.errors import FileError, IntarsiaError, list_some, require_choice
from intarsia.evaluation.evaluator import Evaluator
from intarsia.evaluation.mask_files import PredictedMask, find_predicted_masks
from intarsia.imaging.arrays import kept_mask, raw_mask_of
from intarsia.imaging.masks import NAMES_KEY, MaskValues, RawMask
from intarsia.imaging.read import open_image
from intarsia.inference.prediction import Prediction
from intarsia.inference.writers import MASK_VALUES
from intarsia.utils.array_file import ArrayFile
from intarsia.utils.parallel import or_error, thread_map

PREDICTIONS = Path("<predictions>")  # stands for the folder, in messages about arrays
REMEDY = "Predictions must hold class indices, or the values of the dataset's own masks."


def folder_evaluator(
    folder: Path, dataset: Dataset, samples: Sequence[Sample], mask_values: str | None = None
) -> Evaluator:
    """Make an evaluator of a folder of predicted masks.

    Args:
        folder: The folder of masks, or the output folder of `predict`.
        dataset: The dataset that holds the truth.
        samples: The samples to score. Each must have a mask of the same stem.
        mask_values: `index` or `dataset`, for what the masks hold. By default it is inferred.
    """
    masks = find_predicted_masks(folder, dataset.root, samples)
    predicted = list(masks.values())
    files = {name: mask.file for name, mask in masks.items()}
    names = _embedded_class_names(predicted[0].file)
    read_values = partial(_read_values, predicted, dataset.root)
    mapping = _choose_mapping(read_values, list(files.values()), names, dataset, mask_values)
    return _evaluator_of(lambda sample: masks[sample.name].read(), files, mapping, dataset, samples)


def array_evaluator(
    predictions: Iterable[Any], dataset: Dataset, samples: Sequence[Sample], mask_values: str | None = None
) -> Evaluator:
    """Make an evaluator of predicted masks that a program holds.

    Args:
        predictions: A mask or a `Prediction` for each sample, in their order. A `Prediction` of one of the dataset's
            files counts for that file, wherever it comes.
        dataset: The dataset that holds the truth.
        samples: The samples to score.
        mask_values: `index` or `dataset`, for what the masks hold. By default it is inferred.
    """
    if not isinstance(predictions, Iterable):
        raise IntarsiaError("The predictions are a folder of masks, or a sequence with a mask for each image.")
    kept = ArrayFile()  # a lazy iterator may give more masks than memory holds
    by_file = {(os.path.abspath(sample.image), sample.page): sample for sample in dataset.samples}
    readers: dict[str, Callable[[], RawMask]] = {}
    files = {}
    names: tuple[str, ...] = ()
    for index, given in enumerate(predictions):
        if index == len(samples):
            raise IntarsiaError(f"There are more predictions than the {len(samples)} images. Give one for each.")
        sample = samples[index]
        mask = given
        if isinstance(given, Prediction):
            sample = by_file.get((os.path.abspath(given.name), given.page), sample)
            mask = given.mask
            names = given.classes.names
        files[sample.name] = PREDICTIONS / str(index)
        readers[sample.name] = kept_mask(raw_mask_of(mask, str(files[sample.name])), kept)
    missing = [sample.name for sample in samples if sample.name not in readers]
    if missing:
        raise IntarsiaError(f"{len(missing)} of the {len(samples)} images have no prediction: {list_some(missing)}.")

    def read_values() -> list[MaskValues]:
        return [read().census() for read in readers.values()]

    mapping = _choose_mapping(read_values, list(files.values()), names, dataset, mask_values)
    return _evaluator_of(lambda sample: readers[sample.name](), files, mapping, dataset, samples)


def _evaluator_of(
    read: Callable[[Sample], RawMask],
    files: Mapping[str, Path],
    mapping: LabelMapping,
    dataset: Dataset,
    samples: Sequence[Sample],
) -> Evaluator:
    def read_prediction(sample: Sample, image: Array | None, *, with_logits: bool) -> Prediction:
        mask = mapping.decode(read(sample), files[sample.name])
        height, width = sample.image_shape()
        if mask.shape != (height, width):
            cause = f"has the size {mask.shape[1]}×{mask.shape[0]}, but {sample.name} is {width}×{height}."
            raise FileError(files[sample.name], f"{cause} Predict at each image's own size.")
        no_bands = np.empty((height, width, 0), np.uint8)  # scoring does not need the photo
        return Prediction(mask, no_bands, mapping.classes, name=sample.name)

    return Evaluator(
        dataset, samples, mapping.classes, read_prediction, has_logits=False, background=mapping.classes.background
    )


def _choose_mapping(
    read_values: Callable[[], list[MaskValues]],
    files: list[Path],
    names: tuple[str, ...],
    dataset: Dataset,
    mask_values: str | None,
) -> LabelMapping:
    """Predictions hold class indices or the dataset's own values. One mapping must fit them all."""
    classes = dataset.classes
    if names and names != classes.names:
        colours = tuple(default_colour(index) for index in range(len(names)))
        classes = Classes(names, colours, named=classes.named)

    identity = {index: index for index in [*range(len(classes)), VOID]}
    by_index = LabelMapping(classes, "id", identity, remedy=REMEDY)
    by_dataset = replace(dataset.mapping, remedy=REMEDY)
    if mask_values is not None:
        require_choice("--mask-values", mask_values, MASK_VALUES)
        return by_index if mask_values == "index" else by_dataset
    if names:
        return by_index
    return _infer_mapping(read_values(), files, by_index, by_dataset)


def _embedded_class_names(file: Path) -> tuple[str, ...]:
    """The class names that `predict` stores in a mask of indices. Other tools' masks have none."""
    if file.suffix.lower() != ".png":
        return ()
    with open_image(file) as image:
        if not image.picture:
            return ()
        return tuple(json.loads(image.picture.info.get(NAMES_KEY, "[]")))


def _infer_mapping(
    masks: list[MaskValues], files: list[Path], by_index: LabelMapping, by_dataset: LabelMapping
) -> LabelMapping:
    """Tell from the values in all of the files which mapping they follow, and refuse if it could be either."""
    has_colours = any(mask.ids is None for mask in masks)
    if has_colours and by_dataset.reading != "colour":
        classes = by_index.classes
        colour_indices = {pack(voc_colour(index)): index for index in range(len(classes))}  # most tools' default
        colour_indices |= {pack(colour): index for index, colour in enumerate(classes.colours)}
        return LabelMapping(classes, "colour", colour_indices, remedy=REMEDY)

    as_index = _translate_all(by_index, masks, files)
    as_dataset = _translate_all(by_dataset, masks, files)
    if as_index is None:
        return by_dataset
    if as_dataset is None:
        return by_index

    # Both fit. Predictions are seldom void, so a 255 that the dataset takes for a class is that class.
    if np.count_nonzero(as_index == VOID) > np.count_nonzero(as_dataset == VOID):
        return by_dataset
    # A threshold fits any values at all, so its fitting is no evidence.
    if by_dataset.threshold or np.array_equal(as_index, as_dataset):
        return by_index
    cause = "holds values that could be class indices or the dataset's own. Pass --mask-values index or dataset."
    raise FileError(files[0].parent, cause)


def _read_values(predicted: list[PredictedMask], root: Path) -> list[MaskValues]:
    """The distinct values in each file. Unreadable files are reported together."""

    def read(mask: PredictedMask) -> MaskValues:
        return mask.read().census()

    results = list(thread_map(or_error(read), predicted, chunk=CHUNK))
    raise_errors(root, [Problem.of("unreadable", result) for result in results if isinstance(result, FileError)])
    return [result for result in results if not isinstance(result, FileError)]


def _translate_all(mapping: LabelMapping, masks: list[MaskValues], files: list[Path]) -> Array | None:
    """The class index of every value of every mask, or None if the mapping does not know one of them."""
    strict = replace(mapping, otherwise=UNKNOWN)
    try:
        return np.concatenate([strict.translate(mask, file) for mask, file in zip(masks, files, strict=True)])
    except FileError:
        return None
