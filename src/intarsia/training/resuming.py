"""`--resume`: restoring a run's plan, provided that neither its recipe nor its data has changed."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from intarsia.data.dataset import Dataset
from intarsia.data.sample import Sample
from intarsia.data.splits.lists import read_list
from intarsia.errors import FileError, IntarsiaError, list_some
from intarsia.inference.modules import normalised_for_module
from intarsia.models import resolve_options
from intarsia.models.base import NormalisedNetwork
from intarsia.storage.card import OWN_MODULE, Card
from intarsia.storage.checkpoint import blank_network
from intarsia.storage.provenance import Provenance
from intarsia.storage.recall import with_known_images
from intarsia.storage.run_folder import RunFolder
from intarsia.training.few_labels.findings import Findings
from intarsia.training.few_labels.taught import TaughtImage, require_unchanged
from intarsia.training.given_module import NO_MODULE, GivenModule
from intarsia.training.plan import Division, Plan, counts_checksum, data_checksum
from intarsia.training.recipe import Recipe, ResolvedRecipe, make_recipe
from intarsia.training.recipe_fields import merge_fields, read_fields
from intarsia.training.resolutions import rescaled


def resumed_plan(
    folder: RunFolder,
    record: dict[str, Any],
    dataset: Dataset,
    fields: dict[str, Any],
    given: GivenModule | None = None,
) -> Plan:
    """The plan that a run began with. Its network is blank until a checkpoint is loaded into it.

    Args:
        folder: The run folder.
        record: The content of its run.json.
        dataset: The data, which must be as it was.
        fields: The fields that the user gave this time, which must agree with the stored recipe.
        given: The user's own module, which must be like the one that the run began with.
    """
    recipe = ResolvedRecipe.from_recipe(make_recipe(record["recipe"]))
    card = Card.from_json(json.dumps(record["card"]), folder.record)
    file_fields = read_fields(folder.recipe) if folder.recipe.exists() else {}
    _require_same_recipe(folder, record["recipe"], fields, origin="The command")
    _require_same_recipe(folder, record["recipe"], file_fields, origin=folder.recipe)

    dataset.require_valid()
    is_version_1 = not card.provenance.trained_on
    train, val = _stored_samples(folder, record, dataset, is_version_1)
    if is_version_1:
        provenance = with_known_images(Provenance(dataset.convention), folder.record, dataset)
        card = replace(card, provenance=provenance)

    if given:
        _require_same_normalisation(folder, card, dataset, given)
        module = NormalisedNetwork(given.resumed_network(card), card.preprocessing.mean, card.preprocessing.std)
    elif card.model == OWN_MODULE:
        raise IntarsiaError(NO_MODULE)
    else:
        module = blank_network(card)
    module.network.random_parameters = frozenset(record["random_parameters"])
    train_data = rescaled(dataset, record["scales"])
    taught = [TaughtImage(**image) for image in record["taught"]]
    require_unchanged(dataset.root, taught, folder)
    findings = Findings.from_dict(record["findings"])
    division = Division(**record["division"]) if record.get("division") else None
    plan = Plan(dataset, train_data, train, val, recipe, card, module, findings=findings, taught=taught)
    return replace(plan, division=division, cost=record.get("cost", 1))


def _require_same_recipe(folder: RunFolder, stored: dict[str, Any], asked: dict[str, Any], origin: str | Path) -> None:
    old = make_recipe(stored)
    new = make_recipe(merge_fields(stored, asked))

    def settings(recipe: Recipe) -> dict[str, Any]:
        options = {} if old.model == OWN_MODULE else resolve_options(old.model, recipe.options)
        return recipe.model_dump(exclude={"options"}) | options

    before = settings(old)
    after = settings(new)
    changes = [f"{key} from {before[key]} to {after[key]}" for key in before if before[key] != after[key]]
    if changes:
        raise IntarsiaError(
            f"{origin} changes the recipe of {folder.path}: {list_some(changes)}.\n"
            f"--resume continues a run as it was. For other settings, use --init {folder.path} and a new --out."
        )


def _require_same_normalisation(folder: RunFolder, card: Card, dataset: Dataset, given: GivenModule) -> None:
    stored = card.preprocessing
    if given.normalisation is not None and normalised_for_module(stored, dataset, given.normalisation) != stored:
        raise IntarsiaError(f"{folder.path} began with another normalisation. Leave it out, and the run keeps its own.")


def _stored_samples(
    folder: RunFolder, record: dict[str, Any], dataset: Dataset, is_version_1: bool
) -> tuple[list[Sample], list[Sample]]:
    """The run's training and validation samples, or an error if any has been added, removed or changed."""
    usable = {sample.name: sample for sample in dataset.samples if sample.split != "test"}
    train_names = read_list(folder.splits / "train.txt")
    val_names = read_list(folder.splits / "val.txt")
    train = [usable[name] for name in train_names if name in usable]
    val = [usable[name] for name in val_names if name in usable]

    expected = {*train_names, *val_names, *record["left_out"]}
    # Version 1 split by other rules, so an image outside its lists need not be a new one.
    has_same_images = expected <= usable.keys() if is_version_1 else expected == usable.keys()
    used = [*train, *val]
    means_the_same = record.get("counts_checksum") in (None, counts_checksum(dataset, used))  # older runs have none
    if not has_same_images or not means_the_same or data_checksum(dataset, used) != record["data_checksum"]:
        remedy = f"Restore it, or use --init {folder.path} with a new --out."
        raise FileError(dataset.root, f"the data has changed since {folder.path} began, so it cannot resume. {remedy}")
    return train, val
