"""Seeded splits that spread rare classes and keep lookalike images together."""

from pathlib import Path
from typing import Any

import numpy as np

from intarsia.classes import Array
from intarsia.data.dataset import Dataset, open_dataset, raise_errors
from intarsia.data.duplicates import LIKENESS, duplicate_groups
from intarsia.data.layout import SPLITS
from intarsia.data.lists import SPLITS_FOLDER, write_lists
from intarsia.data.survey import survey_images
from intarsia.errors import FileError, IntarsiaError
from intarsia.files import PathLike

IDENTICAL = 0.9999


def split(
    data: PathLike | Dataset,
    *,
    val: float = 0.1,
    test: float = 0,
    seed: int = 0,
    overwrite: bool = False,
    **data_options: Any,
) -> dict[str, list[str]]:
    """Write `splits/train.txt` and its siblings inside the dataset. Gives the image names of each split."""
    if not (val >= 0 and test >= 0 and 0 < val + test < 1) or seed < 0:
        raise IntarsiaError("--val and --test are fractions whose sum is between 0 and 1, and --seed is 0 or more.")
    dataset = open_dataset(data, **data_options)
    folder = dataset.root / SPLITS_FOLDER
    if not overwrite and (set(dataset.splits) - {"train"} or any((folder / f"{s}.txt").exists() for s in SPLITS)):
        cause = f"already has a split ({', '.join(dataset.splits)}). Pass --overwrite to replace it."
        raise FileError(dataset.root, cause)
    survey = survey_images(dataset, dataset.samples)
    raise_errors(dataset.root, [p for p in dataset.problems if Path(p.file).parent != folder] + survey.problems)
    sides = assign(dataset.count_table(survey.samples) > 0, survey.thumbnails(), (1 - val - test, val, test), seed)
    names = {
        name: [survey.samples[at].name for at in np.flatnonzero(sides == side)] for side, name in enumerate(SPLITS)
    }
    names = {name: members for name, members in names.items() if members}
    write_lists(folder, names)
    for stale in set(SPLITS) - set(names):
        (folder / f"{stale}.txt").unlink(missing_ok=True)
    return names


def assign(presence: Array, thumbnails: Array, shares: tuple[float, ...], seed: int) -> Array:
    """The side, an index into `shares`, of each image. `presence` says which classes each image has."""
    wanted = np.array(shares) * len(presence)
    open_sides = np.flatnonzero(wanted > 0).tolist()
    if len(presence) < len(open_sides):
        raise IntarsiaError(f"{len(presence)} image(s) cannot fill {len(open_sides)} splits. Label more images.")
    groups = _groups(thumbnails, len(open_sides))
    sizes = np.bincount(groups)
    holds = np.zeros((len(sizes), presence.shape[1]), bool)
    np.logical_or.at(holds, groups, presence)
    order = np.random.default_rng(seed).permutation(len(sizes))
    sides, filled = np.full(len(sizes), -1), np.zeros(len(shares))

    def place(group: int, side: int) -> None:
        sides[group] = side
        filled[side] += sizes[group]

    # Rarest class first, give each side one group that has it: training before the others, and within their sizes.
    for index in np.argsort(holds.sum(0), kind="stable"):
        for side in open_sides:
            free = order[holds[order, index] & (sides[order] < 0)]
            others_fed = (sides < 0).sum() > np.count_nonzero(filled[open_sides] == 0) or filled[side] == 0
            has_room = filled[side] < max(2 * wanted[side], 1) and others_fed
            if len(free) and has_room and not holds[sides == side, index].any():
                fitting = free[sizes[free] <= max(wanted[side] - filled[side], sizes[free].min())]
                place(fitting[0], side)
    for group in order[sides[order] < 0]:
        needy = [s for s in open_sides[1:] if filled[s] + sizes[group] / 2 <= wanted[s] or not filled[s]]
        place(group, needy[0] if needy and filled[0] else 0)
    return sides[groups]


def _groups(thumbnails: Array, sides: int) -> Array:
    """Where most images look alike, as from a fixed camera, only identical ones can be kept together."""
    for likeness in (LIKENESS, IDENTICAL):
        groups = np.unique(duplicate_groups(thumbnails, likeness), return_inverse=True)[1]
        if groups.max() + 1 >= sides and np.bincount(groups).max() <= max(2, 0.6 * len(groups)):
            return groups
    return np.arange(len(thumbnails))
