"""`check`: what a dataset holds, and everything that is wrong with it."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from intarsia.classes import Array
from intarsia.data.dataset import Data, Dataset, open_dataset
from intarsia.data.duplicates import duplicate_groups
from intarsia.data.manifest.description import root_of
from intarsia.data.manifest.saving import save_manifest
from intarsia.data.problems import UnreadableDataError
from intarsia.data.sample import Problem, Sample
from intarsia.data.survey import Survey, survey_images
from intarsia.errors import list_some
from intarsia.imaging.drawing import fitted_shape, overlay, thumbnail
from intarsia.imaging.transforms import resize_mask
from intarsia.imaging.write import jpeg_bytes
from intarsia.utils.files import PathLike, require_empty, require_outside, unique_stems, write_file
from intarsia.utils.parallel import or_error, thread_map
from intarsia.utils.sequences import spaced_subset

OVERLAY_COUNT = 48
OVERLAY_SIDE = 1280
PARTLY_LABELLED = 0.5  # labels that cover less of the pixels are scribbles or the like
FEW_PIXELS = 16  # a class with no more than this in the whole dataset is probably a slip


@dataclass
class CheckResult:
    """What `check` found. If the folder could not be read as a dataset, only the first three fields are filled.

    Args:
        format: The name of the folder's format.
        images: The number of labelled images.
        problems: The errors, and then the warnings.
        classes: The class names, in the order of their indices.
        splits: The number of images in each split.
        sizes: The number of images of each width×height, the commonest first.
        bands: The number of bands that the images are read with.
        dtype: The type that their pixels are read as.
        pixel_share: Each class's share of the pixels that are not void.
        image_share: The share of the images that show each class.
        void_share: The share of all pixels that are void.
        labelled_share: The share of the pixels that are not void, in each split, or in `all` if there are no splits.
        unlabelled: The number of images without labels.
        painted: The number of images whose labels were saved by `label`, and replace any others.
        has_objects: Whether the labels tell single objects apart.
        pixel_size: The side of a pixel, if the manifest states it.
        manifest: The manifest that was read or saved, if any.
    """

    format: str
    images: int
    problems: list[Problem]
    classes: list[str] = field(default_factory=list)
    splits: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    bands: int | None = None
    dtype: str | None = None
    pixel_share: dict[str, float] = field(default_factory=dict)
    image_share: dict[str, float] = field(default_factory=dict)
    void_share: float = 0
    labelled_share: dict[str, float] = field(default_factory=dict)
    unlabelled: int = 0
    painted: int = 0
    has_objects: bool = False
    pixel_size: str | None = None
    manifest: str | None = None

    @property
    def ok(self) -> bool:
        """Whether the dataset has no errors. It may have warnings."""
        return all(problem.severity != "error" for problem in self.problems)

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON values."""
        return asdict(self)


def check(
    data: Data,
    *,
    out: PathLike | None = None,
    save: bool = False,
    overwrite: bool = False,
    **data_options: Any,
) -> CheckResult:
    """Read every file of a dataset, and report what it holds and what is wrong with it.

    Args:
        data: A dataset, its folder or its manifest.
        out: A new or empty folder, to draw the labels over a spread of images that shows every class.
        save: Whether to write how the dataset was read to `intarsia.toml` in its folder.
        overwrite: Allows `save` to replace a manifest.
        **data_options: The options of `open_dataset`.
    """
    if out is not None:
        require_empty(Path(out))
        if isinstance(data, str | os.PathLike | Dataset):  # pairs lie in no folder
            require_outside(Path(out), data.root if isinstance(data, Dataset) else root_of(data))
    try:
        dataset = open_dataset(data, **data_options)
    except UnreadableDataError as error:
        return CheckResult(format=error.format, images=error.images, problems=error.problems)

    manifest = save_manifest(dataset, overwrite) if save else dataset.manifest
    survey = survey_images(dataset, dataset.samples, with_digests=False)
    counts = dataset.count_table(dataset.samples)
    labelled_shares = {split: _labelled_share(dataset, dataset.select(split)) for split in dataset.splits or ["all"]}
    is_partial = min(labelled_shares.values()) < PARTLY_LABELLED
    problems = [
        *dataset.problems,
        *survey.problems,
        *_empty_masks(dataset, counts, is_partial),
        *(() if is_partial else _tiny_classes(dataset, counts)),
        *_missing_classes(dataset, counts),
        *_duplicates_across_splits(survey),
    ]
    if out is not None:
        _draw_overlays(dataset, counts, Path(out))

    names = dataset.classes.names
    sizes = Counter(f"{facts.shape[1]}×{facts.shape[0]}" for facts in survey.facts)
    pixel_shares = counts.sum(axis=0) / max(1, counts.sum())
    image_shares = (counts > 0).mean(axis=0)
    return CheckResult(
        format=dataset.format,
        images=len(dataset.samples),
        problems=sorted(problems, key=lambda problem: problem.severity != "error"),
        classes=list(names),
        splits={split: len(dataset.select(split)) for split in dataset.splits},
        sizes=dict(sizes.most_common()),
        bands=survey.bands,
        dtype=survey.dtype,
        pixel_share=dict(zip(names, pixel_shares.tolist(), strict=True)),
        image_share=dict(zip(names, image_shares.tolist(), strict=True)),
        void_share=1 - _labelled_share(dataset, dataset.samples),
        labelled_share=labelled_shares,
        unlabelled=len(dataset.unlabelled),
        painted=sum(sample.is_painted for sample in dataset.samples),
        has_objects=dataset.has_objects,
        pixel_size=dataset.pixel_size,
        manifest=str(manifest) if manifest else None,
    )


def _labelled_share(dataset: Dataset, samples: list[Sample]) -> float:
    valid_shapes = [dataset.mask_shapes[sample.name] for sample in samples if sample.name in dataset.counts]
    pixels = sum(height * width for height, width in valid_shapes)
    return int(dataset.count_table(samples).sum()) / pixels if pixels else 1


def _warning(kind: str, file: Path, message: str, split: str | None = None) -> Problem:
    return Problem(kind, str(file), message, severity="warning", split=split)


def _empty_masks(dataset: Dataset, counts: Array, is_partial: bool) -> Iterator[Problem]:
    foreground_pixels = counts.sum(axis=1)
    if dataset.classes.background is not None and not is_partial:  # a scribble on the background is a label too
        foreground_pixels -= counts[:, dataset.classes.background]
    for index in np.flatnonzero(foreground_pixels == 0):
        sample = dataset.samples[index]
        # An invalid mask is among the problems already, and a blank image is meant to be empty.
        if sample.name in dataset.counts and not sample.is_blank:
            message = f"is empty: {sample.name} has nothing but background or void."
            yield _warning("empty", sample.annotation, message, sample.split)


def _tiny_classes(dataset: Dataset, counts: Array) -> Iterator[Problem]:
    for name, pixels_by_sample in zip(dataset.classes.names, counts.T, strict=True):
        total = pixels_by_sample.sum()
        if 0 < total <= FEW_PIXELS:
            sample = dataset.samples[pixels_by_sample.argmax()]
            message = f"holds '{name}', which has only {total} pixel(s) in all. Is it a stray value?"
            yield _warning("stray value", sample.annotation, message, sample.split)


def _missing_classes(dataset: Dataset, counts: Array) -> Iterator[Problem]:
    names = dataset.classes.names
    is_in_dataset = counts.any(axis=0)
    unused = [names[index] for index in np.flatnonzero(~is_in_dataset)]
    if unused:
        yield _warning("missing class", dataset.root, f"no mask has {list_some(unused, 10)}.")
    for split in dataset.splits:
        is_in_split = dataset.count_table(dataset.select(split)).any(axis=0)
        missing = [names[index] for index in np.flatnonzero(is_in_dataset & ~is_in_split)]
        if missing:
            yield _warning("missing class", dataset.root, f"the {split} split has no {list_some(missing, 10)}.", split)


def _duplicates_across_splits(survey: Survey) -> Iterator[Problem]:
    if len({sample.split for sample in survey.samples}) < 2:
        return
    groups: dict[int, list[Sample]] = defaultdict(list)
    for sample, group in zip(survey.samples, duplicate_groups(survey.thumbnails()).tolist(), strict=True):
        groups[group].append(sample)
    for members in groups.values():
        training_members = [sample for sample in members if sample.split == "train"]
        original = training_members[0] if training_members else members[0]
        for sample in members:
            if sample.split != original.split:
                message = f"is a duplicate or near-duplicate of {original.name} in {original.split}, so scores flatter."
                yield _warning("duplicate", sample.image, message, sample.split)


def _draw_overlays(dataset: Dataset, counts: Array, out: Path) -> None:
    spread = spaced_subset(dataset.samples, OVERLAY_COUNT)
    best_for_each_class = [dataset.samples[index] for index in counts.argmax(axis=0)]
    by_name = {sample.name: sample for sample in (*spread, *best_for_each_class)}

    def draw(sample: Sample) -> bytes:
        image, mask = dataset.read(sample)
        small_image = thumbnail(image, OVERLAY_SIDE)
        small_mask = resize_mask(mask, fitted_shape(mask.shape, OVERLAY_SIDE))
        return jpeg_bytes(overlay(small_image, small_mask, dataset.classes))

    stems = unique_stems([name.replace("/", "_").lstrip("._") for name in by_name])
    pictures = thread_map(or_error(draw), by_name.values())
    for stem, picture in zip(stems, pictures, strict=True):
        if isinstance(picture, bytes):  # an unreadable pair is among the problems already
            write_file(out / f"{stem}.jpg", picture)
