"""Applying what a model remembers to a dataset: how to read it, and which of its images the model has met."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from intarsia.data.dataset import Data, Dataset, open_dataset, read_dataset
from intarsia.data.digests import read_digests
from intarsia.data.manifest.description import root_of
from intarsia.data.options import DataOptions
from intarsia.data.pairs import ROOT, Pairs
from intarsia.data.sample import Sample
from intarsia.data.splits.lists import read_list
from intarsia.storage.card import Card, Preprocessing
from intarsia.storage.provenance import Provenance
from intarsia.storage.run_folder import RunFolder

Remembered = tuple[Card, Path | None]  # a model's card, and the file that the model was read from


def open_for_models(data: Data, models: Sequence[Remembered], **data_options: Any) -> tuple[Dataset, list[Provenance]]:
    """Read a dataset as the models' own data was read, as far as that applies to it.

    Args:
        data: What `open_dataset` takes.
        models: Each model's card and file.
        **data_options: `format`, `classes` and `void`, which override what the models remember.

    Returns:
        The dataset, and what each model knows of its images.
    """
    options = DataOptions.parse(**data_options)
    if isinstance(data, Dataset):
        options = options.over(data.convention.options)
        root = data.root
    else:
        root = root_of(data) if isinstance(data, str | os.PathLike) else ROOT

    for card, file in models:
        run = _version_1_run(card.provenance, file, root)
        if run is not None:
            options = options.over(_version_1_options(run))

    conventions = [card.provenance.convention for card, _ in models]
    dataset = read_dataset(data, options, conventions)
    if dataset.pairs and models:
        first_card, _ = models[0]
        dataset = _with_floats_for(first_card.preprocessing, dataset, dataset.pairs)
    provenances = [with_known_images(card.provenance, file, dataset) for card, file in models]
    return dataset, provenances


def _with_floats_for(preprocessing: Preprocessing, dataset: Dataset, pairs: Pairs) -> Dataset:
    """The same dataset, with its floats as a model takes them."""
    suited = pairs.for_model(preprocessing.dtype, preprocessing.mean, preprocessing.std)
    by_name = {sample.name: sample for sample in suited.samples}
    samples = [replace(by_name[sample.name], split=sample.split) for sample in dataset.samples]
    return replace(dataset, samples=samples, pairs=suited)


def open_for_resuming(data: Data, run: RunFolder, record: dict[str, Any], **data_options: Any) -> Dataset:
    """Read a dataset as a run read it when it began.

    Format version 1 found splits and mask values by other rules, so there they come from the run's lists and card.

    Args:
        data: A folder, or a dataset that is already open.
        run: The run's folder.
        record: The content of its run.json.
        **data_options: `format`, `classes` and `void`, which replace the run's.
    """
    options = record["data_options"] | data_options
    card = Card.from_json(json.dumps(record["card"]), run.record)
    if not _is_version_1(card.provenance):
        return open_dataset(data, **options)

    split_by_name = dict.fromkeys(_listed_names(run, "val"), "val")
    split_by_name |= dict.fromkeys(_listed_names(run, "train"), "train")  # an image in both lists was trained on
    return read_dataset(data, DataOptions.parse(**options), [card.provenance.convention], pinned=split_by_name)


def with_known_images(provenance: Provenance, file: Path | None, dataset: Dataset) -> Provenance:
    """A model's provenance. Format version 1 stored no digests, so there they come from the run's lists of names.

    Args:
        provenance: What the model's card holds.
        file: The model's file, or any other file of its run.
        dataset: The dataset in which to look the names up.
    """
    run = _version_1_run(provenance, file, dataset.root)
    if run is None:
        return provenance
    trained_on = read_digests(_listed_samples(run, "train", dataset))
    validated_on = read_digests(_listed_samples(run, "val", dataset))
    return provenance.including(trained_on, validated_on)


def _is_version_1(provenance: Provenance) -> bool:
    """Every later version stores the digest of at least one training image."""
    return not provenance.trained_on


def _version_1_run(provenance: Provenance, file: Path | None, root: Path) -> RunFolder | None:
    """The run of a model without digests, if `root` has most of its images' names and so is taken for its data."""
    if file is None or not _is_version_1(provenance):
        return None
    run = RunFolder.around(file)
    if run is None:
        return None
    names = _listed_names(run, "train") + _listed_names(run, "val")
    present = [name for name in names if _image_exists(root / name)]
    return run if len(present) > len(names) / 2 else None


def _image_exists(image: Path) -> bool:
    return image.exists() or image.with_suffix(".json").exists()  # labelme may embed the image in its annotation


def _listed_samples(run: RunFolder, split: str, dataset: Dataset) -> list[Sample]:
    names = set(_listed_names(run, split))
    return [sample for sample in dataset.samples if sample.name in names]


def _listed_names(run: RunFolder, split: str) -> list[str]:
    path = run.splits / f"{split}.txt"
    return read_list(path) if path.is_file() else []


def _version_1_options(run: RunFolder) -> DataOptions:
    """The data options in a run's record.

    They may name a class table by its path. Where that file is gone, the card's own classes stand in for it.
    """
    stored = run.read_record()["data_options"]
    options = DataOptions.parse(format=stored.get("format"), void=stored.get("void"))
    classes = stored.get("classes")
    names_a_file = isinstance(classes, str) and "," not in classes
    if names_a_file and not Path(classes).is_file():
        return options
    return replace(options, classes=DataOptions.parse(classes=classes).classes)
