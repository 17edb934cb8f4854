"""Taking the `--out` folder for one training, so that neither an earlier run nor a second training is disturbed."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from filelock import FileLock, Timeout

from intarsia.data.splits.lists import write_lists
from intarsia.errors import FileError
from intarsia.storage.card import OWN_MODULE
from intarsia.storage.run_folder import RunFolder
from intarsia.training.checkpointing import Checkpointer
from intarsia.training.plan import Plan
from intarsia.utils.console import log
from intarsia.utils.files import remove_stale_partials, require_empty, write_file, write_json

LOCK_FILE = ".lock"


def claim_folder(folder: RunFolder, resume: bool, locks: ExitStack) -> dict[str, Any] | None:
    """Check that a folder is free for a new run, or lock the run that it holds.

    Args:
        folder: The folder of `--out`.
        resume: Whether the user asked to continue a run.
        locks: Holds the lock until the training ends.

    Returns:
        The record of the run to resume, or None for a new one.
    """
    if folder.record.exists():
        _lock(folder, locks)
        if not resume:
            raise FileError(folder.path, "already holds a run. Continue it with --resume, or choose another --out.")
        remove_stale_partials(folder.path)
        return folder.read_record()

    was_killed_while_starting = resume and (folder.path / LOCK_FILE).exists()
    if not was_killed_while_starting:
        require_empty(folder.path)
    if resume:
        log.warning("%s holds no run to resume, so a new one starts.", folder.path)
    return None


def start_folder(folder: RunFolder, plan: Plan, taught_masks: Sequence[bytes], locks: ExitStack) -> None:
    """Lock a free folder, and write a new run's first files.

    Args:
        folder: The folder of `--out`.
        plan: The run's plan.
        taught_masks: The content of the mask file of each of its taught images.
        locks: Holds the lock until the training ends.
    """
    _lock(folder, locks)
    if folder.record.exists():
        raise FileError(folder.path, "was taken by another training meanwhile. Choose another --out.")
    names = {
        "train": [sample.name for sample in plan.train],
        "val": [sample.name for sample in plan.val],
    }
    write_lists(folder.splits, names)
    write_file(folder.recipe, plan.recipe.to_toml(without=plan.not_reusable))
    for number, content in enumerate(taught_masks):
        write_file(folder.taught_mask(number), content)
    if plan.recipe.init or plan.recipe.model == OWN_MODULE:
        Checkpointer(folder, plan.card).save_start(plan.module.state_dict())
    write_json(folder.record, plan.record())  # last, since it is what makes the folder a run


def _lock(folder: RunFolder, locks: ExitStack) -> None:
    try:
        locks.enter_context(FileLock(folder.path / LOCK_FILE, timeout=0))
    except Timeout:
        raise FileError(folder.path, "is in use by another training. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise FileError(folder.path, f"cannot be written: {error.strerror}. Choose another --out.") from None
