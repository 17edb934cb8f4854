"""Laying painted labels over a dataset. A painted mask replaces all of its image's own labels."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from intarsia.classes import MAX_CLASSES, VOID, Array, Classes, name_key
from intarsia.data.labels.mapping import LabelMapping
from intarsia.data.manifest.description import Description
from intarsia.data.options import Convention, DataOptions
from intarsia.data.painted.bare import read_own_labels
from intarsia.data.painted.folder import PaintedClass, PaintedFolder, find_painted, match_classes, read_painted_mask
from intarsia.data.problems import UnreadableDataError
from intarsia.data.reading.contents import Contents, read_contents
from intarsia.data.reading.mask_counts import CHUNK, MaskCounts, decode_mask
from intarsia.data.sample import Problem, Sample, UnlabelledImage
from intarsia.data.scan import FileTree, Layout, folder_of
from intarsia.data.splits.membership import apply_outer_lists
from intarsia.errors import FileError
from intarsia.imaging.masks import RawMask, class_counts
from intarsia.utils.files import read_bytes
from intarsia.utils.parallel import or_error, thread_map

IMAGE_IS_GONE = "was painted on an image that the dataset lacks, so it is not used. If that has moved, move this alike."
HIDES_LABELS = "labels under half as many pixels as the image's own labels, which it replaces. Delete it to use those."


def read_all_labels(
    description: Description,
    options: DataOptions,
    known: Sequence[Convention],
    reuse_values: bool,
    pinned: Mapping[str, str] | None,
) -> Contents:
    """`read_contents`, with any painted labels on top.

    Args:
        description: The dataset.
        options: The user's options.
        known: How some models' training data was read.
        reuse_values: Whether the models' mask values count too, and not only their options.
        pinned: The split of some images by name, which outranks the dataset's own account.
    """
    tree = FileTree(description.root, description.files)
    folders = find_painted(tree)
    if not folders:
        return read_contents(description, options, known, reuse_values, pinned)

    contents = read_own_labels(description, for_own_labels(options, folders), known, reuse_values, pinned)

    old_names = _old_names(folders)
    remembered = [name for convention in known for name in convention.ignored_names]
    added_void = [word for word in (*options.void, *remembered) if name_key(word) in old_names]
    void = tuple(dict.fromkeys([*contents.convention.options.void, *added_void]))
    convention = replace(contents.convention, options=replace(contents.convention.options, void=void))
    contents = replace(contents, convention=convention)
    for folder in folders:
        contents = lay_over(contents, folder, tree)
    if not contents.masks.samples:
        cause = "has no labelled image yet. Paint some with `intarsia label`."
        problems = [*contents.layout.problems, Problem("unreadable", str(description.root), cause)]
        raise UnreadableDataError(contents.layout.format, 0, problems)
    return contents


def for_own_labels(options: DataOptions, folders: Sequence[PaintedFolder]) -> DataOptions:
    """The options for a dataset's own labels, which know a class by its old name, and an added one not at all.

    Args:
        options: The user's options.
        folders: The painted labels.
    """
    old_names = _old_names(folders)
    void = [old_names.get(name_key(word), word) for word in options.void]
    return replace(options, void=tuple(filter(None, void)))


def _old_names(folders: Sequence[PaintedFolder]) -> dict[str, str | None]:
    painted = [entry for folder in folders for entry in folder.read_classes() if not entry.removed]
    return {name_key(entry.name): entry.original for entry in painted}


def lay_over(contents: Contents, folder: PaintedFolder, tree: FileTree) -> Contents:
    """A dataset with one folder's painted labels: its classes renamed and added to, and its masks replaced.

    Args:
        contents: The dataset without them. Its layout is changed in place.
        folder: The painted labels.
        tree: The dataset's files.
    """
    layout = contents.layout
    painted = folder.read_classes()
    mapping, indices = _joined_classes(contents, painted, folder)
    painted_mapping = LabelMapping(mapping.classes, "id", dict(enumerate(indices)) | {VOID: VOID})

    # The value that an added class gets may occur in the own masks, as an object's number or on a soft edge.
    own_mapping = contents.masks.mapping
    samples = {sample.name: replace(sample, mapping=sample.mapping or own_mapping) for sample in contents.masks.samples}
    unlabelled = {image.name: image for image in contents.unlabelled}
    added_classes = len(mapping.classes) - len(own_mapping.classes)
    counts = {name: np.pad(own, (0, added_classes)) for name, own in contents.masks.counts.items()}
    shapes = dict(contents.masks.shapes)

    def read(name: str) -> tuple[Sample, Array, tuple[int, ...]]:
        sample = _painted_sample(images[name], files[name], painted_mapping, tree)
        mask = decode_mask(mapping, sample)
        return sample, class_counts(mask, len(mapping.classes)), mask.shape

    files = folder.mask_files()
    images = unlabelled | samples
    for name in sorted(files.keys() - images.keys()):
        layout.warn("unpaired", files.pop(name), IMAGE_IS_GONE)
    for name, result in zip(files, thread_map(or_error(read), files, chunk=CHUNK), strict=True):
        if isinstance(result, FileError):
            layout.problems.append(Problem.of("unreadable", result))
            continue
        own_pixels = np.sum(counts.get(name, 0))
        samples[name], counts[name], shapes[name] = result
        unlabelled.pop(name, None)
        if counts[name].sum() < own_pixels / 2:  # as when whole masks arrive for images that have strokes
            layout.warn("duplicate", files[name], HIDES_LABELS)

    _forget_mended_problems(layout, before=contents.masks.samples, after=list(samples.values()))
    placed = list(samples.values())
    if len(placed) > len(contents.masks.samples):
        placed = _listed_again(tree, layout, placed)
    masks = MaskCounts(placed, mapping, counts, shapes)
    return replace(contents, masks=masks, unlabelled=list(unlabelled.values()))


def _painted_sample(image: Sample | UnlabelledImage, file: Path, mapping: LabelMapping, tree: FileTree) -> Sample:
    """The mask's bytes are kept, so that painting can go on while this dataset is being trained on."""
    class_count = len(mapping.indices) - 1  # the other value is void
    draw = partial(_draw, file, read_bytes(file), class_count)
    sample = Sample(
        image.name, image.image, file, image.split, draw=draw, page=image.page, is_painted=True, mapping=mapping
    )
    if isinstance(image, UnlabelledImage):
        return replace(sample, given_split=tree.splits.split_of(folder_of(image.name)))
    return replace(sample, embedded=image.embedded, given_split=image.given_split, is_listed=image.is_listed)


def _draw(file: Path, content: bytes, class_count: int) -> RawMask:
    return RawMask(read_painted_mask(file, content, class_count))


def _joined_classes(
    contents: Contents, painted: Sequence[PaintedClass], folder: PaintedFolder
) -> tuple[LabelMapping, list[int]]:
    """The dataset's mapping with the painted classes, and each one's index in it. Its own classes keep their order."""
    mapping = contents.masks.mapping
    own = mapping.classes
    ignored = {name_key(word) for word in contents.convention.options.void}
    ignored |= {name_key(entry.name) for entry in mapping.entries if entry.name not in own.names}

    names = list(own.names)
    colours = list(own.colours)
    indices = []
    for entry, match in zip(painted, match_classes(painted, mapping), strict=True):
        is_ignored = name_key(entry.name) in ignored or name_key(entry.original or "") in ignored
        if match is None and (is_ignored or entry.removed):
            indices.append(VOID)
        elif match is None:
            indices.append(len(names))
            names.append(entry.name)
            colours.append(entry.rgb)
        else:
            indices.append(match)
            if entry.name != entry.original:
                names[match] = entry.name
    if len(names) > MAX_CLASSES or len(set(names)) < len(names):
        cause = f"makes two classes share a name, or more than {MAX_CLASSES} in all. Rename one with `intarsia label`."
        raise FileError(folder.classes_file, cause)

    ids = own.ids
    if ids is not None:  # `predict` can write a dataset's own values, so an added class needs one too
        taken = {*mapping.indices, *ids}
        free = (value for value in itertools.count() if value not in taken)
        ids += tuple(itertools.islice(free, len(names) - len(own)))
    classes = Classes(tuple(names), tuple(colours), ids, named=own.named or tuple(names) != own.names)
    added_values = {ids[index]: index for index in range(len(own), len(names))} if ids else {}
    return replace(mapping, classes=classes, indices=mapping.indices | added_values), indices


def _forget_mended_problems(layout: Layout, before: Sequence[Sample], after: Sequence[Sample]) -> None:
    """What was wrong with a label file no longer matters once no image takes its labels from it."""
    in_use = {str(file) for sample in after for file in sample.files}
    replaced = {str(file) for sample in before for file in sample.files} - in_use
    layout.problems = [problem for problem in layout.problems if problem.file not in replaced]


def _listed_again(tree: FileTree, layout: Layout, samples: list[Sample]) -> list[Sample]:
    """The lists that `intarsia split` wrote may name the images that have only painted labels."""
    listed = replace(layout, samples=samples, problems=[], lists_folder=None)
    apply_outer_lists(tree, listed)
    lists = listed.lists_folder
    if lists is None:
        return samples
    layout.lists_folder = lists
    layout.problems = [problem for problem in layout.problems if not Path(problem.file).is_relative_to(lists)]
    layout.problems += listed.problems
    pairs = zip(samples, listed.samples, strict=True)
    return [replace(sample, split=placed.split, is_listed=placed.is_listed) for sample, placed in pairs]
