"""The classes of a format that stores shapes: the value to draw for each, and what the undrawn pixels are."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from intarsia.classes import MAX_CLASSES, VOID, is_background, name_key
from intarsia.data.class_tables.entries import Entry
from intarsia.data.class_tables.table import ClassTable
from intarsia.data.manifest.source import MANIFEST_NAME, Source, UnclearDataError
from intarsia.data.sample import Problem
from intarsia.data.scan import FileTree, Layout
from intarsia.errors import FileError, list_some
from intarsia.imaging.masks import MaskValues

FOREGROUND = "foreground"  # the class where no shape has a label
LABELME_BACKGROUND = "_background_"
# Shapes that leave at most this share of a dataset's pixels were meant to cover them all.
LARGEST_GAP_SHARE = 0.05
LARGEST_UNLISTED_GAP_SHARE = 0.01  # where no list says that there is no background


@dataclass(frozen=True)
class ShapeClasses:
    """How to turn labelled shapes into mask values.

    Args:
        values: The value to draw for each label, as `clean_label` spells it.
        undrawn: The value of the pixels that no shape covers: the background's, or VOID.
        background: The background's value.
    """

    values: dict[str, int]
    undrawn: int
    background: int

    @property
    def is_partial(self) -> bool:
        """Whether the pixels that no shape covers are unknown, so that lines and points are scribbles."""
        return self.undrawn == VOID

    def knowing(self, labels: Iterable[str]) -> ShapeClasses:
        """These classes, with the labels that differ from one of them only in case or separators.

        Args:
            labels: The labels that the shapes have.
        """
        by_key = {"background": self.background} | {name_key(name): value for name, value in self.values.items()}
        values = {label: by_key[name_key(label)] for label in labels if name_key(label) in by_key}
        return replace(self, values=values | self.values)

    def is_object(self, value: int) -> bool:
        """Whether a shape is a thing to count, and not a hole or a region to ignore.

        Args:
            value: The shape's mask value.
        """
        return value not in (VOID, self.background)


def listed_classes(table: ClassTable, labels: Iterable[str], source: Source) -> list[Entry]:
    """A table's entries, and then the labels that need no place in it because the manifest makes them void.

    Args:
        table: The dataset's class list.
        labels: The labels that its shapes have.
        source: What its manifest states.
    """
    unlisted = set(labels) - {entry.name for entry in table.entries}
    void_names = {name_key(str(word)) for word in source.void}
    return [*table.entries, *(Entry(label) for label in sorted(unlisted) if name_key(label) in void_names)]


def number_classes(
    layout: Layout, tree: FileTree, entries: Iterable[Entry], listed_in: Path | None, *, marks_objects: bool = False
) -> ShapeClasses:
    """Give each class a mask value, and set the layout's class table. A background is added if none is listed.

    Args:
        layout: Receives the table.
        tree: The dataset's files, and what its manifest states.
        entries: The classes in order. They may repeat, and may include names for void.
        listed_in: The file that lists the classes, or None if they were gathered from the shapes.
        marks_objects: Whether the format's shapes are objects before a background, which is then a class even where
            they hide all of it.
    """
    origin = listed_in or tree.root
    # The values that are drawn are not the files' own numbers, so a number would ignore the wrong class.
    if any(isinstance(word, int) and word != VOID for word in tree.source.void):
        message = f"has a number in the `void` of {MANIFEST_NAME}, but shapes have no mask values. Name the class."
        layout.error("classes", tree.root, message)
    distinct = list({entry.name: entry for entry in entries}.values())
    if listed_in is None:
        _question_spellings(layout, tree, [entry.name for entry in distinct if not entry.is_blank])
    backgrounds = [entry.name for entry in distinct if is_background(entry.name)]
    # Several spellings of the background are one class, under the first of them.
    classes = [entry for entry in distinct if not entry.is_void and entry.name not in backgrounds[1:]]
    if not backgrounds:
        classes.insert(0, Entry("background"))
        largest_gap = LARGEST_GAP_SHARE if listed_in else LARGEST_UNLISTED_GAP_SHARE
        if not marks_objects or tree.source.undrawn == "unknown":
            layout.refine = partial(_drop_added_background, largest_gap=0 if tree.source.undrawn else largest_gap)
    if len(classes) > MAX_CLASSES:
        raise FileError(origin, f"has {len(classes)} classes, and a mask holds at most {MAX_CLASSES}. Merge some.")

    numbered = []
    for value, entry in enumerate(classes):
        name = "background" if entry.name == LABELME_BACKGROUND else entry.name
        numbered.append(replace(entry, id=value, name=name))
    layout.table = ClassTable((*numbered, Entry("void", VOID)), str(origin))

    background = next(value for value, entry in enumerate(numbered) if is_background(entry.name))
    values = {entry.name: VOID for entry in distinct if entry.is_void}
    values |= dict.fromkeys(backgrounds, background)
    values |= {entry.name: value for value, entry in enumerate(numbered)}
    undrawn = VOID if tree.source.undrawn == "unknown" else background
    return ShapeClasses(values, undrawn, background)


def _question_spellings(layout: Layout, tree: FileTree, labels: list[str]) -> None:
    """Labels that differ only in case or separators are mostly slips, but `A` and `a` may be two letters."""
    spellings = defaultdict(list)
    for label in labels:
        spellings[name_key(label)].append(label)
    twins = next((names for names in spellings.values() if len(names) > 1), None)
    if twins:
        readings = {
            "If they are one class": [Source(classes={names[-1]: () for names in spellings.values()})],
            "If they are different classes": [Source(classes=dict.fromkeys(labels, ()))],
        }
        error = UnclearDataError(tree.root, f"has labels that are spelt almost alike: {list_some(twins)}.", readings)
        layout.problems.append(Problem.of("classes", error))


def _drop_added_background(layout: Layout, masks: list[MaskValues], *, largest_gap: float) -> None:
    """The background that was added as value 0 is no class if it has no pixels, or only the gaps between shapes."""
    has_blanks = any(sample.is_blank for sample in layout.samples)
    if layout.table is None or has_blanks or layout.table.entries[0].id != 0:
        return
    background_pixels = sum(int(mask.counts[mask.ids == 0].sum()) for mask in masks)
    share = background_pixels / sum(int(mask.counts.sum()) for mask in masks)
    listed = layout.table.entries[1:]
    if share == 0:
        layout.table = replace(layout.table, entries=listed)
    elif share <= largest_gap and len(layout.table.class_entries) > 2:
        layout.table = replace(layout.table, entries=(*listed, Entry("void", 0)))
        message = (
            f"has no background, and the shapes leave only {share:.2%} of the pixels, so those are ignored. "
            f'If they are background, put `undrawn = "background"` in {MANIFEST_NAME}.'
        )
        layout.warn("classes", Path(layout.table.source), message)
