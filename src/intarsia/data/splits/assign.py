"""`split`: assign a dataset's images to training, validation and test, and store the result as lists."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from intarsia.classes import Array
from intarsia.data.dataset import Dataset, open_dataset, raise_errors
from intarsia.data.sample import SPLITS, Problem, Sample
from intarsia.data.splits.lists import SPLITS_FOLDER, read_list, stored_lists, write_lists
from intarsia.data.splits.placement import FREE, TEST, TRAIN, VAL, assign
from intarsia.data.survey import survey_images
from intarsia.errors import FileError, IntarsiaError
from intarsia.utils.files import PathLike

DEFAULT_VAL_SHARE = 0.1
SHARES_RULE = "--val and --test are fractions whose sum is between 0 and 1, and --seed is 0 or more."


def split(
    data: PathLike | Dataset,
    *,
    val: float | None = None,
    test: float | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    **data_options: Any,
) -> dict[str, list[str]]:
    """Write `splits/train.txt` and its siblings inside the dataset, or add the dataset's new images to them.

    Args:
        data: A dataset or its folder.
        val: The share of all images for validation. By default an existing validation split is kept, and a new one
            gets a tenth.
        test: The share of all images for testing. By default an existing test split is kept, and none is made.
        seed: Asks for another draw of the splits whose share is given, or else of validation.
        overwrite: Allows images to move from the split that they are in.
        **data_options: The options of `open_dataset`.

    Returns:
        The image names of each split.
    """
    asked = _asked_shares(val, test, seed)
    dataset = open_dataset(data, **data_options)
    if dataset.pairs:
        raise IntarsiaError('`split` writes lists into a folder. Give pairs as {"train": ..., "val": ...} instead.')
    samples = dataset.samples
    folder = dataset.lists_folder or _new_lists_folder(dataset)
    stored = stored_lists(folder, [sample.name for sample in samples])
    sides = _sides_of(sample.split for sample in samples)
    is_listed = np.array([sample.is_listed for sample in samples])

    is_first_split = not stored and bool(np.all(sides == TRAIN))
    may_move_images = overwrite or is_first_split
    has_new_images = is_listed.any() and not is_listed.all()
    to_draw = _shares_to_draw(asked, sides, is_listed, seed, may_add_val=may_move_images)
    only_adds_images = has_new_images and not to_draw
    if not may_move_images and not only_adds_images:
        cause = f"already has a split ({', '.join(dataset.splits)}). Pass --overwrite to change it."
        raise FileError(dataset.root, cause)

    problems = dataset.problems
    if overwrite:
        problems = _without_list_faults(problems, folder, keeps_a_list=val is None or test is None)
    survey = survey_images(dataset, samples)
    raise_errors(dataset.root, problems + survey.problems)

    presence = dataset.count_table(samples) > 0
    thumbnails = survey.thumbnails()
    if has_new_images:
        sides = _place_new_images(samples, sides, presence, thumbnails, seed or 0)
    if to_draw:
        sides = _draw_again(to_draw, sides, presence, thumbnails, seed or 0)
    if np.all(sides == TRAIN):
        raise IntarsiaError(SHARES_RULE)

    names = {}
    for side in np.unique(sides):
        names[SPLITS[side]] = [samples[index].name for index in np.flatnonzero(sides == side)]
    old_lists = [path for paths in stored.values() for path in paths]
    write_lists(folder, _as_seen_from(folder.parent, dataset.root, names), replacing=old_lists)
    return names


def _asked_shares(val: float | None, test: float | None, seed: int | None) -> dict[int, float]:
    """Check the user's numbers, and give the share of each side that has one."""
    shares = {}
    if val is not None:
        shares[VAL] = val
    if test is not None:
        shares[TEST] = test
    are_fractions = all(share >= 0 for share in shares.values()) and sum(shares.values()) < 1
    if not are_fractions or (seed is not None and seed < 0):
        raise IntarsiaError(SHARES_RULE)
    return shares


def _sides_of(splits: Iterable[str | None]) -> Array:
    return np.array([SPLITS.index(name or "train") for name in splits])


def _new_lists_folder(dataset: Dataset) -> Path:
    """Where the first lists go, provided that the folder above has none for these images."""
    root = dataset.root.resolve()
    names_from_above = {f"{root.name}/{sample.name}" for sample in dataset.samples}
    above = root.parent / SPLITS_FOLDER
    for split_name in SPLITS:
        path = above / f"{split_name}.txt"
        if path.is_file() and not names_from_above.isdisjoint(read_list(path)):
            raise FileError(dataset.root, f"is split by the lists in {above}. Split {root.parent}, or remove them.")
    return dataset.root / SPLITS_FOLDER


def _shares_to_draw(
    asked: dict[int, float], sides: Array, is_listed: Array, seed: int | None, *, may_add_val: bool
) -> dict[int, float]:
    """The share of each held-out side that needs a new draw. The other sides keep their images."""
    to_draw = {}
    for side, share in asked.items():
        # Repeating a command after adding images is no request for a new draw.
        if seed is not None or not _has_share(sides[is_listed], side, share):
            to_draw[side] = share
    val_share = float(np.mean(sides == VAL))
    if VAL not in asked and val_share == 0 and may_add_val:
        to_draw[VAL] = DEFAULT_VAL_SHARE
    elif not asked and val_share > 0 and seed is not None:
        to_draw[VAL] = val_share
    return to_draw


def _has_share(listed_sides: Array, side: int, share: float) -> bool:
    """Whether the stored lists give a side this share, to within one image and 2%."""
    if len(listed_sides) == 0:
        return False
    count = np.count_nonzero(listed_sides == side)
    if (count > 0) != (share > 0):
        return False
    wanted = share * len(listed_sides)
    return bool(abs(count - wanted) <= 1 + wanted / 50)


def _without_list_faults(problems: list[Problem], folder: Path, *, keeps_a_list: bool) -> list[Problem]:
    """Drop the problems that new lists mend. Lines for missing images can go, but a kept list must be readable."""
    mended_kinds = ("unpaired",) if keeps_a_list else ("unpaired", "unreadable")
    return [
        problem
        for problem in problems
        if problem.kind not in mended_kinds or not Path(problem.file).is_relative_to(folder)
    ]


def _place_new_images(samples: list[Sample], sides: Array, presence: Array, thumbnails: Array, seed: int) -> Array:
    """Share out the images that no list names, in the proportions of those that are listed."""
    is_listed = np.array([sample.is_listed for sample in samples])
    given_sides = _sides_of(sample.given_split for sample in samples)
    shares = np.bincount(sides[is_listed], minlength=len(SPLITS)) / is_listed.sum()
    for side in (VAL, TEST):
        # The dataset's own split grows only by its own account.
        if np.array_equal(given_sides == side, sides == side):
            shares[TRAIN] += shares[side]
            shares[side] = 0
    is_free = ~is_listed & (sides == TRAIN)
    placed = assign(presence, thumbnails, tuple(shares), seed, fixed=np.where(is_free, FREE, sides), slack=0)
    return np.where(is_free, placed, sides)


def _draw_again(shares: dict[int, float], sides: Array, presence: Array, thumbnails: Array, seed: int) -> Array:
    """Draw the sides that have a share, from a pool of their own images and the training images."""
    in_pool = np.isin(sides, [TRAIN, *shares])
    pool_share = max(in_pool.mean(), 1e-9)
    val = shares.get(VAL, 0) / pool_share
    test = shares.get(TEST, 0) / pool_share
    if val + test >= 1 or not in_pool.any():
        raise IntarsiaError(
            f"Only {in_pool.sum()} of the {len(sides)} images are outside the splits that are kept, which leaves none "
            "to train on. Ask for less, or give both --val and --test to draw every split again."
        )
    sides = sides.copy()
    sides[in_pool] = assign(presence[in_pool], thumbnails[in_pool], (1 - val - test, val, test), seed, slack=0)
    return sides


def _as_seen_from(folder: Path, root: Path, names: dict[str, list[str]]) -> dict[str, list[str]]:
    """The lists may lie deeper than the root that was opened, and must read the same from there."""
    prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
    return {split_name: [name.removeprefix(prefix) for name in members] for split_name, members in names.items()}
