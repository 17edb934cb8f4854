"""A dataset in any format, with its classes settled."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from intarsia.classes import VOID, Array, Classes
from intarsia.data.labels.mapping import LabelMapping
from intarsia.data.manifest.description import describe
from intarsia.data.manifest.source import Source
from intarsia.data.options import Convention, DataOptions, GivenClasses, GivenVoid
from intarsia.data.painted.overlay import read_all_labels
from intarsia.data.pairs import ROOT, GivenPairs, Pairs
from intarsia.data.problems import raise_errors as raise_errors
from intarsia.data.reading.contents import Contents
from intarsia.data.reading.mask_counts import CHUNK as CHUNK
from intarsia.data.reading.mask_counts import decode_mask
from intarsia.data.reading.pair_contents import read_pair_contents
from intarsia.data.sample import SPLIT_WORDS, SPLITS, Problem, Sample, UnlabelledImage
from intarsia.errors import FileError, IntarsiaError, unknown
from intarsia.imaging.read import open_image, upright
from intarsia.utils.files import PathLike

ALREADY_UPRIGHT = 1  # the EXIF orientation that turns nothing


@dataclass
class Dataset:
    """Labelled images, with their classes and splits. Pixels are read on demand.

    Args:
        root: The dataset's folder.
        format: The name of its format.
        samples: Every image that has labels.
        mapping: From the masks' raw values to class indices.
        counts: The pixels of each class in each valid mask, by its sample's name.
        mask_shapes: The height and width of each readable mask, by its sample's name.
        problems: The errors and warnings found so far. The images have not been read yet.
        convention: How the folder was read, for a model to remember.
        lists_folder: The `splits/` folder whose lists are in force, if there is one.
        unlabelled: The images that have no labels.
        manifest: The `intarsia.toml` in force, if there is one.
        sources: All that is stated or recognised about it, as `check --save` writes it.
        pairs: The pixels, where a program gave them in place of a folder.
    """

    root: Path
    format: str
    samples: list[Sample]
    mapping: LabelMapping
    counts: dict[str, Array]
    mask_shapes: dict[str, tuple[int, ...]]
    problems: list[Problem]
    convention: Convention
    lists_folder: Path | None = None
    unlabelled: list[UnlabelledImage] = field(default_factory=list)
    manifest: Path | None = None
    sources: list[Source] = field(default_factory=list)
    pairs: Pairs | None = None

    @property
    def classes(self) -> Classes:
        """The classes, in the order of their indices."""
        return self.mapping.classes

    @property
    def splits(self) -> list[str]:
        """Those of `train`, `val` and `test` that have samples."""
        present = {sample.split for sample in self.samples}
        return [split for split in SPLITS if split in present]

    @property
    def pixel_size(self) -> str | None:
        """The side of a pixel as the manifest states it, such as "0.05mm". None unless all sources state the same."""
        sizes = {source.pixel_size for source in self.sources}
        return sizes.pop() if len(sizes) == 1 else None

    @property
    def has_objects(self) -> bool:
        """Whether all of the labels tell single objects apart, so that `read_objects` works for every sample."""
        return all(sample.draw_objects or sample.is_blank for sample in self.samples)

    @property
    def has_own_objects(self) -> bool:
        """`has_objects` without the painted masks, which never tell objects apart. Correcting one must not undo it."""
        own = [sample for sample in self.samples if not sample.is_painted]
        return bool(own) and all(sample.draw_objects or sample.is_blank for sample in own)

    def select(self, split: str) -> list[Sample]:
        """The samples of a split.

        Args:
            split: `train`, `val`, `test` or `all`.
        """
        if split == "all":
            return self.samples
        wanted = SPLIT_WORDS.get(split)
        if wanted not in self.splits:
            raise IntarsiaError(f"{self.root}: {unknown('split', split, [*self.splits, 'all'])}")
        return [sample for sample in self.samples if sample.split == wanted]

    def count_table(self, samples: Sequence[Sample]) -> Array:
        """A (samples, classes) table of pixel counts. The row of an invalid mask is zero.

        Args:
            samples: Some of the dataset's samples.
        """
        zeros = np.zeros(len(self.classes), np.int64)
        rows = [self.counts.get(sample.name, zeros) for sample in samples]
        return np.array(rows).reshape(-1, len(self.classes))

    def read(self, sample: Sample) -> tuple[Array, Array]:
        """The (H, W, bands) image and its (H, W) mask of class indices, both upright.

        Args:
            sample: One of the dataset's samples.
        """
        image = sample.read_image()
        return image, self.read_mask(sample, image.shape)

    def read_mask(self, sample: Sample, shape: tuple[int, ...]) -> Array:
        """The (H, W) mask of class indices and VOID, turned to fit its image.

        Args:
            sample: One of the dataset's samples.
            shape: The shape of its upright image.
        """
        mask = decode_mask(self.mapping, sample)
        return upright(mask, mask_orientation(sample, mask.shape, shape))

    def read_objects(self, sample: Sample) -> Array:
        """An upright (H, W) int32 mask that numbers the objects 1, 2, 3 and so on. Background and void are 0.

        Args:
            sample: One of the dataset's samples.
        """
        shape = sample.image_shape()
        if sample.is_blank:
            return np.zeros(shape, np.int32)
        if sample.draw_objects is None:
            cause = "does not tell objects apart. If its values number them, put `objects = true` in intarsia.toml."
            raise FileError(sample.annotation, cause)

        identities = sample.draw_objects()
        identities = upright(identities, mask_orientation(sample, identities.shape, shape))
        mask = self.read_mask(sample, shape)
        is_object = (identities > 0) & (mask != VOID) & (mask != self.classes.background)
        _, numbers = np.unique(identities[is_object], return_inverse=True)
        objects = np.zeros(shape, np.int32)
        objects[is_object] = numbers + 1
        return objects

    def require_valid(self, split: str = "all") -> None:
        """Raise the errors that concern a split or the whole dataset.

        Args:
            split: `train`, `val`, `test` or `all`.
        """
        problems = self.problems
        if split != "all":
            problems = [problem for problem in problems if problem.split in (None, SPLIT_WORDS.get(split))]
        raise_errors(self.root, problems)


Data = PathLike | Dataset | Pairs | GivenPairs  # all that can be given as `data`


def mask_orientation(sample: Sample, mask_shape: tuple[int, ...], image_shape: tuple[int, ...]) -> int:
    """The EXIF orientation that makes a mask fit its image: the photo's own, if the labelling tool ignored it.

    Args:
        sample: The image and its mask.
        mask_shape: The shape of the mask as it is stored.
        image_shape: The shape of the upright image.

    Raises:
        FileError: If the sizes differ in any other way.
    """
    if mask_shape[:2] == image_shape[:2]:
        return ALREADY_UPRIGHT
    with open_image(sample.image, sample.image_content(), sample.page) as image:
        if image.stored_shape == mask_shape[:2]:
            return image.orientation
    raise FileError(
        sample.annotation,
        f"has the size {mask_shape[1]}×{mask_shape[0]}, but its image {sample.name} is "
        f"{image_shape[1]}×{image_shape[0]}. Export both at one size.",
    )


def open_dataset(
    data: Data, *, format: str | None = None, classes: GivenClasses | None = None, void: GivenVoid = ()
) -> Dataset:
    """Recognise a folder and find its classes. The options outrank its manifest and the guesses; see docs/data.md.

    Args:
        data: A folder, its manifest, or an open dataset, whose own options count where none is given here. Or a
            sequence of (image, mask) pairs, a torch `Dataset` of them, or a dictionary of either by split.
        format: The name of the folder's format.
        classes: A class table file, or a list of names.
        void: Further mask values or classes to ignore, or `none` to make 255 a class.
    """
    return read_dataset(data, DataOptions.parse(format, classes, void))


def read_dataset(
    data: Data,
    options: DataOptions,
    known: Sequence[Convention] = (),
    *,
    reuse_values: bool = True,
    pinned: Mapping[str, str] | None = None,
) -> Dataset:
    """`open_dataset`, helped by what models remember.

    Args:
        data: What `open_dataset` takes. An open dataset is read again only if that could change it.
        options: The user's options, which override the models'.
        known: How the models' training data was read.
        reuse_values: Whether the models' mask values count too, and not only their options.
        pinned: The split of some images by name, which outranks the dataset's own account.
    """
    if isinstance(data, Dataset):
        options = options.over(data.convention.options)
        is_same = options == data.convention.options and all(convention == data.convention for convention in known)
        if is_same and not pinned:
            return data
        is_manifest_in_root = data.manifest is not None and data.manifest.parent == data.root
        data = data.pairs or (data.manifest if data.manifest and is_manifest_in_root else data.root)

    if not isinstance(data, str | os.PathLike):
        pairs = data if isinstance(data, Pairs) else Pairs(data)
        return replace(dataset_of(read_pair_contents(pairs, options, known), ROOT), pairs=pairs)
    description = describe(data)
    contents = read_all_labels(description, options, known, reuse_values, pinned)
    return dataset_of(contents, description.root, description.manifest)


def dataset_of(contents: Contents, root: Path, manifest: Path | None = None) -> Dataset:
    """Put a dataset together.

    Args:
        contents: What was read.
        root: Its folder.
        manifest: The manifest in force, if any.
    """
    return Dataset(
        root=root,
        format=contents.layout.format,
        samples=_with_rest_in_train(contents.masks.samples),
        mapping=contents.masks.mapping,
        counts=contents.masks.counts,
        mask_shapes=contents.masks.shapes,
        problems=contents.layout.problems,
        convention=contents.convention,
        lists_folder=contents.layout.lists_folder,
        unlabelled=contents.unlabelled,
        manifest=manifest,
        sources=contents.sources,
    )


def _with_rest_in_train(samples: list[Sample]) -> list[Sample]:
    """Once any sample has a split, those without one are training samples."""
    if not any(sample.split for sample in samples):
        return samples
    return [sample if sample.split else replace(sample, split="train") for sample in samples]
