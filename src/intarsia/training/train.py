"""`train`: a dataset to a run folder with a model that is ready to use."""

import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import nn

from intarsia.data.dataset import Data, Dataset, open_dataset
from intarsia.errors import IntarsiaError
from intarsia.inference.modules import Normalisation, give_weights
from intarsia.storage.card import OWN_MODULE
from intarsia.storage.checkpoint import WEIGHTS
from intarsia.storage.recall import open_for_resuming
from intarsia.storage.run_folder import RunFolder
from intarsia.training.callbacks import Callback, Callbacks
from intarsia.training.checkpointing import best_checkpoint
from intarsia.training.distributed import join_process_group
from intarsia.training.folds import Groups
from intarsia.training.given_module import GivenModule
from intarsia.training.job import run_job
from intarsia.training.losses import LossFunction
from intarsia.training.out_folder import claim_folder
from intarsia.training.preflight import MEMORY_REMEDY
from intarsia.training.recipe import OWN_LOSS, Recipe
from intarsia.training.recipe_fields import given_fields
from intarsia.training.request import Request
from intarsia.training.run import Run
from intarsia.training.schedule import Clock
from intarsia.utils.console import log, silenced
from intarsia.utils.devices import choose_device, torch_memory_errors
from intarsia.utils.files import PathLike


def train(
    data: Data,
    *,
    out: PathLike,
    model: str | nn.Module | None = None,
    normalisation: Normalisation | None = None,
    loss: str | dict[str, float] | LossFunction | None = None,
    callbacks: Callback | Iterable[Callback] | None = None,
    groups: Groups | None = None,
    recipe: PathLike | Recipe | None = None,
    resume: bool = False,
    device: str | None = None,
    format: str | None = None,
    classes: PathLike | Sequence[str] | None = None,
    void: Sequence[str | int] | str | int = (),
    started: float | None = None,
    **fields: Any,
) -> Run:
    """Train a model. The settings that are not given are fitted to the data.

    Args:
        data: A folder of images and labels, or an opened dataset. Or a sequence of (image, mask) pairs, a torch
            `Dataset` of them, or a dictionary of either under "train" and "val".
        out: A new folder for the run.
        model: A network's name, or your own module from images to logits, which ends up with the trained weights.
        normalisation: The mean and the standard deviation of your module's input. See docs/own-code.md.
        loss: Names joined by `+`, their weights, or a function of (N, classes, H, W) logits and (N, H, W) classes.
        callbacks: Functions that are called with each `Update`. One that returns True stops the training.
        groups: Which images must share a fold: a pattern or a function of their names, or a value for each.
        recipe: A `Recipe`, a TOML file or the name of a named recipe.
        resume: Whether to continue the run in `out`. Give it any module and loss function again.
        device: "cpu", "cuda", "cuda:N" or "mps". By default, a GPU if there is one.
        format: The dataset's format, if the guess is wrong.
        classes: A class table file, or the classes' names.
        void: Mask values or classes to ignore.
        started: The `time.monotonic()` from which `minutes` count, if not from this call.
        fields: `backbone`, or any field of a recipe, such as `minutes`, `epochs` or `folds`. They override `recipe`.
    """
    _require_usable(model, loss)
    module = GivenModule(model, normalisation) if isinstance(model, nn.Module) else None
    if normalisation is not None and module is None:
        raise IntarsiaError("normalisation is for your own module. A named network has its own.")
    fields |= {"model": OWN_MODULE if module else model, "loss": OWN_LOSS if callable(loss) else loss}
    request = Request(
        RunFolder(Path(out)),
        Clock(started or time.monotonic()),
        given_fields(recipe, fields),
        module=module,
        loss=loss if callable(loss) else None,
        callbacks=Callbacks(callbacks),
        groups=groups,
    )
    folder = request.folder
    data_options: dict[str, Any] = {"format": format, "classes": classes, "void": void}
    data_options = {name: value for name, value in data_options.items() if value not in (None, ())}

    with ExitStack() as stack:
        process_group = stack.enter_context(join_process_group(choose_device(device)))
        if not process_group.is_rank_zero:
            stack.enter_context(silenced(log.name))
        gpus = [process_group.device] if process_group.device.type == "cuda" else []
        stack.enter_context(torch.random.fork_rng(gpus))  # seeding must not disturb a program that calls us

        record = process_group.on_rank_zero(lambda: claim_folder(folder, resume, stack))
        try:
            with torch_memory_errors():
                run = run_job(request, lambda: _open(data, folder, record, data_options), record, process_group, stack)
        except MemoryError:
            message = f"A batch does not fit in the memory of {process_group.device}. {MEMORY_REMEDY}"
            raise IntarsiaError(message) from None

        if module and run.history:
            best = process_group.on_rank_zero(lambda: best_checkpoint(folder))
            give_weights(module.module, best.card, best.groups[WEIGHTS])
        return run


def _require_usable(model: object, loss: object) -> None:
    for name, value in (("model", model), ("loss", loss)):
        if isinstance(value, type):
            raise IntarsiaError(f"{name} is the class {value.__name__}. Give an instance: {value.__name__}(...).")
    if not isinstance(model, str | nn.Module | None):
        raise IntarsiaError(
            f"model cannot be a {type(model).__name__}. Give a network's name or an nn.Module. "
            "To train a stored model further, give its path as `init`."
        )


def _open(data: Data, folder: RunFolder, record: dict[str, Any] | None, options: dict[str, Any]) -> Dataset:
    return open_for_resuming(data, folder, record, **options) if record else open_dataset(data, **options)
