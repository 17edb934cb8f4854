"""Reading a folder that may have no labels of its own, as one that is being labelled may."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from intarsia.classes import VOID, Classes, default_colour
from intarsia.data.class_tables.entries import Entry
from intarsia.data.formats.unread import unread_labels
from intarsia.data.labels.mapping import LabelMapping
from intarsia.data.manifest.description import Description
from intarsia.data.manifest.narrowing import narrowed
from intarsia.data.options import NO_VOID, Convention, DataOptions
from intarsia.data.problems import UnreadableDataError, errors_among
from intarsia.data.reading.contents import Contents, read_contents
from intarsia.data.reading.mask_counts import MaskCounts
from intarsia.data.sample import Problem, Sample, UnlabelledImage
from intarsia.data.scan import FileTree, Layout, folder_of
from intarsia.data.splits.membership import apply_lists
from intarsia.errors import IntarsiaError, list_some

BARE_FORMAT = "painted"  # of a dataset whose only labels are painted ones


def read_own_labels(
    description: Description,
    options: DataOptions,
    known: Sequence[Convention] = (),
    reuse_values: bool = True,
    pinned: Mapping[str, str] | None = None,
) -> Contents:
    """`read_contents`, for which a folder without labels is a dataset of unlabelled images, and no error.

    Args:
        description: The dataset.
        options: The user's options.
        known: How some models' training data was read.
        reuse_values: Whether the models' mask values count too, and not only their options.
        pinned: The split of some images by name, which outranks the dataset's own account.
    """
    try:
        return read_contents(description, options, known, reuse_values, pinned)
    except UnreadableDataError as error:
        source, *others = description.sources
        if not error.lacks_labels or others or source.labels or options.format:
            raise
    return _bare_contents(description, options)


def _bare_contents(description: Description, options: DataOptions) -> Contents:
    (source,) = description.sources
    stated = DataOptions.stated_by(source, str(description.manifest))
    tree = replace(description.tree_of(source), given_table=options.classes or stated.classes, source=source)
    layout = Layout(BARE_FORMAT)
    images = narrowed(tree).images
    unread = unread_labels(tree, only_certain=bool(images))
    if unread and not images:  # such as an archive that is still packed
        raise UnreadableDataError(BARE_FORMAT, 0, [Problem.of("unreadable", unread)])
    if unread:
        layout.warn("unread", tree.root / unread.file, unread.cause)

    splits, faults = _splits_of(tree, images)
    layout.problems += faults
    prefix = f"{source.folder}/" if source.folder else ""
    unlabelled = [UnlabelledImage(prefix + name, tree.root / name, source.split or splits.get(name)) for name in images]

    void = options.over(stated).void
    entries = tree.table.class_entries if tree.table else []
    _require_classes(options.void, entries)
    entries = [entry for entry in entries if not any(entry.answers_to(word, by_colour=False) for word in void)]
    colours = {entry.name: entry.colour or default_colour(index) for index, entry in enumerate(entries)}
    classes = Classes(tuple(colours), tuple(colours.values()), ids=tuple(range(len(colours))))
    mapping = LabelMapping(classes, "id", {index: index for index in range(len(classes))})
    convention = Convention(replace(options, void=void))
    return Contents(layout, unlabelled, MaskCounts([], mapping, {}, {}), convention, description.sources)


def _require_classes(void: Sequence[str], entries: Sequence[Entry]) -> None:
    """Painted classes are not among these words, and there are no masks whose values they could be."""
    words = [word for word in void if word not in (NO_VOID, str(VOID))]
    mistakes = [word for word in words if not any(entry.answers_to(word, by_colour=False) for entry in entries)]
    if mistakes:
        raise IntarsiaError(f"--void {list_some(mistakes)} is none of the classes. Give a painted class by its name.")


def _splits_of(tree: FileTree, images: Sequence[str]) -> tuple[dict[str, str | None], list[Problem]]:
    """Where the folders and lists would put each image if all had labels, and the errors in those lists."""
    samples = [Sample.blank(name, tree.root / name, tree.splits.split_of(folder_of(name))) for name in images]
    layout = Layout(BARE_FORMAT, samples)
    apply_lists(tree, layout)
    return {sample.name: sample.split for sample in layout.samples}, errors_among(layout.problems)
