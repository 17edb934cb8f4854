"""The steps from a dataset's description to its samples: find each part, settle the splits, read the masks, join."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from intarsia.data.class_tables.entries import without_void
from intarsia.data.labels.build import UNLISTED
from intarsia.data.labels.infer import unmatched_void
from intarsia.data.manifest.description import Description
from intarsia.data.manifest.restating import full_sources
from intarsia.data.manifest.source import Source
from intarsia.data.options import Convention, DataOptions
from intarsia.data.problems import NoLabelsError, UnreadableDataError, errors_among
from intarsia.data.reading.join import join_parts
from intarsia.data.reading.mask_counts import MaskCounts, count_masks
from intarsia.data.reading.parts import Part, find_part
from intarsia.data.reading.stacks import page_name
from intarsia.data.sample import Problem, UnlabelledImage
from intarsia.data.scan import FileTree, Layout, folder_of
from intarsia.data.splits.membership import apply_given_splits, apply_lists, apply_outer_lists, pin_splits
from intarsia.errors import FileError, IntarsiaError, list_some
from intarsia.imaging.read import count_pages
from intarsia.utils.parallel import or_error

MASK_VALUE = re.compile(r"-?\d+|#[0-9A-Fa-f]{6}")


@dataclass(frozen=True)
class Contents:
    """What a dataset turned out to hold.

    Args:
        layout: Its format and its problems.
        unlabelled: Its images without labels.
        masks: Its samples and their classes.
        convention: How it was read, for a model to remember.
        sources: A description that reads the same.
    """

    layout: Layout
    unlabelled: list[UnlabelledImage]
    masks: MaskCounts
    convention: Convention
    sources: list[Source]


def read_contents(
    description: Description,
    options: DataOptions,
    known: Sequence[Convention],
    reuse_values: bool,
    pinned: Mapping[str, str] | None,
) -> Contents:
    """Find a dataset's samples, and read their masks.

    Args:
        description: The dataset.
        options: The user's options.
        known: How some models' training data was read.
        reuse_values: Whether the models' mask values count too, and not only their options.
        pinned: The split of some images by name, which outranks the dataset's own account.
    """
    parts: list[Part] = []
    whole = Layout("unknown")
    try:
        for sources in description.groups():
            parts.append(find_part(description, sources, options, known))
        _settle_splits(description, parts, whole, pinned)
        counted = [_count_part(part, known if reuse_values else ()) for part in parts if part.layout.samples]
        if not counted and errors_among(_problems_of(parts, whole)):
            raise _unreadable(parts, _problems_of(parts, whole))
        if not counted:
            cause = f"has no readable pair of an image and its labels, read as {_format_of(parts)}."
            raise FileError(description.root, cause)
        masks = counted[0] if len(counted) == 1 else join_parts(counted, description.manifest or description.root)
    except FileError as error:
        failure = _unreadable(parts, [*_problems_of(parts, whole), Problem.of("unreadable", error)])
        failure.lacks_labels = isinstance(error, NoLabelsError)
        raise failure from None

    whole.format = _format_of(parts)
    whole.problems = _problems_of(parts, whole)
    labelled_parts = [part for part in parts if part.layout.samples]
    convention = _convention(labelled_parts, counted, options)
    _require_stated_void(description, labelled_parts, counted)

    mappings = {id(part): counts.mapping for part, counts in zip(labelled_parts, counted, strict=True)}
    sources = [source for part in parts for source in full_sources(part, mappings.get(id(part)))]
    return Contents(whole, _unlabelled_images(description.root, whole), masks, convention, sources)


def _unreadable(parts: Sequence[Part], problems: list[Problem]) -> UnreadableDataError:
    images = sum(len(part.layout.samples) for part in parts)
    return UnreadableDataError(_format_of(parts), images, problems)


def _unlabelled_images(root: Path, whole: Layout) -> list[UnlabelledImage]:
    """The images without labels. Where the labelled ones are pages of stacks, so are these."""
    has_stacks = any(sample.page is not None for sample in whole.samples)
    images = []
    for name in sorted(set(whole.unlabelled)):
        image = UnlabelledImage(name, root / name, whole.unlabelled_splits.get(name))
        pages = or_error(count_pages)(image.image) if has_stacks else 1
        if isinstance(pages, FileError) or pages == 1:
            images.append(image)
        else:
            images += [replace(image, name=page_name(name, page), page=page) for page in range(pages)]
    return images


def _format_of(parts: Sequence[Part]) -> str:
    return "+".join(dict.fromkeys(part.layout.format for part in parts)) or "unknown"


def _problems_of(parts: Sequence[Part], whole: Layout) -> list[Problem]:
    own_problems = [problem for part in parts for problem in part.layout.problems]
    return list(dict.fromkeys([*own_problems, *whole.problems]))


def _settle_splits(
    description: Description, parts: Sequence[Part], whole: Layout, pinned: Mapping[str, str] | None
) -> None:
    """Split each part by its own account, and then all of them by the lists in the root. `whole` gets the result."""
    is_whole_dataset = len(parts) == 1 and not parts[0].tree.source.folder
    for part in parts:
        if is_whole_dataset and pinned:
            pin_splits(part.tree, part.layout, pinned)
        elif is_whole_dataset or part.tree.source.folder:
            apply_lists(part.tree, part.layout)
        else:
            apply_given_splits(part.tree, part.layout)
        _place_unlabelled(part)
        part.name_from_root()
        whole.samples += part.layout.samples
        whole.unlabelled += part.layout.unlabelled
        whole.unlabelled_splits |= part.layout.unlabelled_splits
    if len(description.sources) > 1:
        _require_one_source_each(description, whole)

    if len(parts) == 1:
        whole.lists_folder = parts[0].layout.lists_folder
    else:  # `split` cannot add to one part's lists, so those count as the dataset's own split
        whole.samples = [replace(sample, given_split=sample.split, is_listed=False) for sample in whole.samples]
    if is_whole_dataset:
        return
    apply_outer_lists(FileTree(description.root, description.files), whole)
    placed = {sample.name: sample for sample in whole.samples}
    for part in parts:
        part.layout.samples = [placed[sample.name] for sample in part.layout.samples]


def _place_unlabelled(part: Part) -> None:
    """Where no list or pattern gives the split of an image without labels, its folder does."""
    for name in part.layout.unlabelled:
        split = part.tree.splits.split_of(folder_of(name))
        if split:
            part.layout.unlabelled_splits.setdefault(name, split)


def _require_one_source_each(description: Description, whole: Layout) -> None:
    repeated = [name for name, count in Counter(sample.name for sample in whole.samples).items() if count > 1]
    if repeated:
        cause = f"has {list_some(repeated, 3)} in several sources. Narrow their `images`, so that each is in one."
        raise FileError(description.manifest or description.root, cause)
    # One source may see another's images and masks, and take them for images without labels.
    in_use = {file for sample in whole.samples for file in sample.files}
    whole.unlabelled = [name for name in dict.fromkeys(whole.unlabelled) if description.root / name not in in_use]


def _count_part(part: Part, known: Sequence[Convention]) -> MaskCounts:
    source = part.tree.source
    states_the_values = source.objects is not None or any(source.classes.values())
    return count_masks(part.tree, part.layout, part.in_force.void, () if states_the_values else known)


def _convention(parts: Sequence[Part], counted: Sequence[MaskCounts], options: DataOptions) -> Convention:
    """Record the classes that were found, and drop the words of `--void` that mean none of them."""
    matched = []
    for part, masks in zip(parts, counted, strict=True):
        void = part.convention.options.void
        unmatched = unmatched_void(masks.mapping, void)
        matched += [word for word in void if word not in unmatched]
    # A class that a model ignored may well be missing here, but a word of the user's is a mistake.
    mistakes = [word for word in options.void if word not in matched]
    if mistakes:
        raise IntarsiaError(f"--void {list_some(mistakes)} is none of the classes: {_class_names(counted)}.")

    convention = parts[0].convention
    void = tuple(dict.fromkeys(matched))
    if len(parts) > 1:  # no one set of mask values is true of it
        is_named = any(masks.mapping.classes.named for masks in counted)
        return Convention(replace(options, void=void), guessed_format=_format_of(parts), named=is_named)
    mapping = counted[0].mapping
    return replace(
        convention,
        options=replace(convention.options, void=void),
        reading=mapping.reading,
        entries=mapping.entries,
        named=mapping.classes.named,
    )


def _require_stated_void(description: Description, parts: Sequence[Part], counted: Sequence[MaskCounts]) -> None:
    """Each name in a manifest's `void` must mean something in some source, since the sources may share the key."""
    stated = []
    matched = set()
    for part, masks in zip(parts, counted, strict=True):
        words = [word for word in part.in_force.void if word not in (*part.convention.options.void, UNLISTED)]
        stated += [word for word in words if not MASK_VALUE.fullmatch(word)]  # the masks need not hold a value
        matched |= set(words).difference(unmatched_void(masks.mapping, words))
    mistakes = [word for word in dict.fromkeys(stated) if word not in matched]
    if mistakes:
        cause = f"has {list_some(mistakes)} in `void`, which is none of the classes: {_class_names(counted)}."
        raise _unreadable(parts, [Problem("classes", str(description.manifest), cause)])


def _class_names(counted: Sequence[MaskCounts]) -> str:
    names = [entry.name for masks in counted for entry in without_void(masks.mapping.entries)]
    return list_some(dict.fromkeys(names), 30)
