"""`--folds`: dividing the labelled images for cross-validation, and its scores."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from intarsia.classes import Array
from intarsia.data.dataset import Dataset
from intarsia.data.sample import Sample
from intarsia.errors import FileError, IntarsiaError, list_some
from intarsia.evaluation.metrics import Scores
from intarsia.imaging.arrays import is_tensor
from intarsia.training.few_labels.findings import Estimate
from intarsia.training.few_labels.trials import make_folds, pooled
from intarsia.training.plan import Plan
from intarsia.utils.console import percent
from intarsia.utils.files import read_json, write_csv, write_json
from intarsia.utils.notebook import html_table

SCORES_FILE = "scores.json"

# A pattern whose first match in an image's name is its group, a function or a dictionary of that name, or each
# image's group.
Groups = str | re.Pattern[str] | Callable[[str], Hashable] | Mapping[str, Hashable] | Sequence[Hashable] | Array


def divide(plan: Plan, count: int, groups: Groups | None) -> list[list[str]]:
    """The names of the images that each fold holds out. Lookalikes, a stack's pages and a group share a fold.

    Args:
        plan: Gives the training images and the seed.
        count: The number of folds.
        groups: The user's groups.
    """
    keys = _stack_keys(plan.train, count) if groups is None else _group_keys(plan.train, groups)
    folds = make_folds(plan, count, plan.inherited_images, together=keys, most_scored=len(plan.train))
    if len(folds) < count:
        raise FileError(
            plan.dataset.root,
            f"has too few labelled images for {count} folds. Images that look alike or are in one group share a fold, "
            "and those that the starting weights were trained on cannot be held out. Ask for fewer folds.",
        )
    scored = [{sample.name for sample in fold.held_out} for fold in folds]
    return [[sample.name for sample in plan.train if sample.name in names] for names in scored]


def _stack_keys(samples: Sequence[Sample], count: int) -> list[Hashable]:
    """Pages of one stack show one specimen. With fewer stacks than folds, only lookalikes can be kept together."""
    keys: list[Hashable] = [sample.name if sample.page is None else sample.image for sample in samples]
    return keys if len(set(keys)) >= count else [sample.name for sample in samples]


def _group_keys(samples: Sequence[Sample], groups: Groups) -> list[Hashable]:
    names = [sample.name for sample in samples]
    keys: list[Any]
    if isinstance(groups, str | re.Pattern):
        keys = [_first_match(groups, name) for name in names]
    elif isinstance(groups, Mapping):
        missing = [name for name in names if name not in groups]
        if missing:
            raise IntarsiaError(f"groups has no entry for the image(s) named {list_some(missing)}.")
        keys = [groups[name] for name in names]
    elif callable(groups):
        keys = [groups(name) for name in names]
    else:
        keys = list(groups)
    if len(keys) != len(names):
        raise IntarsiaError(f"groups has {len(keys)} entries for {len(names)} training images.")
    return [key.item() if is_tensor(key) else key for key in keys]  # equal tensors have different hashes


def _first_match(pattern: str | re.Pattern[str], name: str) -> str:
    try:
        match = re.search(pattern, name)
    except re.error as error:
        raise IntarsiaError(f"--groups {pattern} is not a regular expression: {error}.") from None
    if match is None:
        raise IntarsiaError(f"--groups {pattern} does not match {name}. It must find a group in each image's name.")
    return match[1] if match.re.groups else match[0]


def fold_dataset(dataset: Dataset, held_out: Sequence[str]) -> Dataset:
    """The dataset for one fold. Its images become test images, which nothing in a training sees.

    Args:
        dataset: The whole dataset.
        held_out: The names of the fold's images.
    """
    names = set(held_out)
    samples = [replace(sample, split="test") if sample.name in names else sample for sample in dataset.samples]
    return replace(dataset, samples=samples)


@dataclass(frozen=True)
class FoldScores:
    """The result of a cross-validation. Scores run from 0 to 1.

    Args:
        mious: Each fold's mIoU.
        ious: For each class, by its name, its IoU in each fold. It is None where the fold has nothing to count.
        held_out: The names of each fold's images.
        estimate: The leading score of all the folds' predictions together.
    """

    mious: list[float]
    ious: dict[str, list[float | None]]
    held_out: list[list[str]]
    estimate: Estimate

    @classmethod
    def of(cls, scores: Sequence[Scores]) -> Self:
        """Gather the folds' evaluations.

        Args:
            scores: Each fold's model on its own held-out images.
        """
        names = scores[0].class_list.names
        rows = [fold.classes for fold in scores]
        return cls(
            mious=[fold.miou for fold in scores],
            ious={name: [fold[index]["iou"] for fold in rows] for index, name in enumerate(names)},
            held_out=[fold.images for fold in scores],
            estimate=Estimate.of(pooled(scores)),
        )

    @property
    def mean(self) -> float:
        """The mean of the folds' mIoUs."""
        return float(np.mean(self.mious))

    @property
    def std(self) -> float:
        """Their sample standard deviation."""
        return float(np.std(self.mious, ddof=1))

    def __str__(self) -> str:
        return (
            f"mIoU {percent(self.mean)} ± {percent(self.std)} (mean and standard deviation of {len(self.mious)} folds)"
        )

    def table(self) -> tuple[list[str], list[list[str]]]:
        """A header, and a row of percentages for each class and for their mean."""
        header = ["IoU", *(f"fold {number}" for number in range(1, len(self.mious) + 1)), "mean", "std"]
        rows = []
        series: list[tuple[str, Sequence[float | None]]] = [*self.ious.items(), ("mIoU", self.mious)]
        for name, values in series:
            known = [value for value in values if value is not None]
            mean = float(np.mean(known)) if known else None
            std = float(np.std(known, ddof=1)) if len(known) > 1 else None
            rows.append([name, *(percent(value) for value in [*values, mean, std])])
        return header, rows

    def _repr_html_(self) -> str:
        return html_table(*self.table(), caption=str(self))

    def write(self, folder: Path) -> None:
        """Write the scores as a table and as JSON.

        Args:
            folder: The folder of the folds' runs.
        """
        header, rows = self.table()
        write_csv(folder / "scores.csv", [header, *rows])
        write_json(folder / SCORES_FILE, {"mean": self.mean, "std": self.std, **asdict(self)})

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """What `write` stored, or None if the folds have not all been scored.

        Args:
            folder: The folder of the folds' runs.
        """
        if not (folder / SCORES_FILE).exists():
            return None
        stored = read_json(folder / SCORES_FILE)
        return cls(stored["mious"], stored["ious"], stored["held_out"], Estimate.from_dict(stored["estimate"]))
