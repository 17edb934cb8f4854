"""Telling our own predictions from a user's files, so that they are read neither as photos nor as labels."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from intarsia.data.scan import folder_of
from intarsia.errors import list_some
from intarsia.utils.console import log
from intarsia.utils.ledger import LEDGER_NAME, Ledger

TAUGHT_FOLDER = "taught"  # in a run folder
DRAFTS_FOLDER = "labelme"  # where `predict --save labelme` writes


def without_predictions(root: Path, names: Sequence[str]) -> list[str]:
    """The files of a folder without the unchanged results that `predict` wrote into it or its sub-folders.

    A teacher's masks in a run folder go too. Drafts for labelme stay, since they are meant to be read as a dataset.

    Args:
        root: The folder.
        names: Its files, as relative POSIX paths.
    """
    ledger_of = cache(lambda out: Ledger(root / out))

    @cache
    def ledgers_above(folder: str) -> list[tuple[Ledger, str]]:
        """Each ledger that may list a folder's files, with the path to it. Results lie in an --out's sub-folders."""
        parts = folder.split("/") if folder else []
        outs = ["".join(f"{part}/" for part in parts[:depth]) for depth in range(len(parts))]
        return [(ledger_of(out), out) for out in outs if (root / out / LEDGER_NAME).is_file()]

    @cache
    def is_a_teachers(folder: str) -> bool:
        path = root / folder
        return path.name == TAUGHT_FOLDER and path.with_name("recipe.toml").is_file()

    def is_prediction(name: str) -> bool:
        if is_a_teachers(folder_of(name)):
            return True
        for ledger, out in ledgers_above(folder_of(name)):
            name_within_out = name.removeprefix(out)
            if ledger.is_unchanged(name_within_out):
                return not name_within_out.startswith(f"{DRAFTS_FOLDER}/")
        return False

    kept = []
    skipped = []
    for name in names:
        if is_prediction(name):
            skipped.append(name)
        else:
            kept.append(name)
    if skipped:
        log.info("Skipped %d earlier prediction(s) in %s: %s.", len(skipped), root, list_some(skipped, 3))
    return kept
