"""The classes of a checkpoint, which itself holds only their number."""

from pathlib import Path

from intarsia.classes import MAX_CLASSES, Classes, default_colour, is_background
from intarsia.data.class_tables.entries import Entry, first_of_each_name, generated_name, without_void
from intarsia.data.formats import voc
from intarsia.data.options import DataOptions, GivenClasses
from intarsia.errors import FileError

ClassNames = tuple[Entry, ...]


class ClassCountError(FileError):
    """`--classes` names more or fewer classes than a checkpoint has."""


def read_class_names(classes: GivenClasses | None) -> ClassNames | None:
    """Read `--classes`. Unlike for a dataset, it may be a single name.

    Args:
        classes: A class table file, a list of names, or names with commas between.
    """
    if isinstance(classes, str) and "," not in classes and not Path(classes).suffix and not Path(classes).exists():
        classes = [classes]
    table = DataOptions.parse(classes=classes).classes
    return tuple(first_of_each_name(table.entries)) if table else None


def name_classes(count: int, names: ClassNames | None, file: Path) -> tuple[Classes, str]:
    """A checkpoint's classes, and what to tell the user if their names were not all given.

    Args:
        count: How many classes it has.
        names: What the user gave.
        file: The file to name in an error.
    """
    if count > MAX_CLASSES:
        raise FileError(file, f"has {count} classes, and a mask holds at most {MAX_CLASSES}.")
    if names is None and count == len(voc.NAMES):
        return _classes(voc.TABLE.entries), f"Its {count} classes are taken for PASCAL VOC's. --classes names others."
    if names is None:
        generated = tuple(Entry(generated_name(index, by_colour=False)) for index in range(count))
        return _classes(generated, named=False), f"Its {count} classes have no names. --classes gives them."

    for entries in (names, tuple(without_void(names))):  # void may or may not have had a logit
        if len(entries) == count:
            return _classes(entries), ""
    if len(names) == count - 1 and not any(is_background(entry.name) for entry in names):
        return _classes((Entry("background"), *names)), "Its first class is taken for the background."
    cause = f"has {count} classes, and --classes names {len(names)}. Name each, in the logits' order."
    raise ClassCountError(file, cause)


def _classes(entries: ClassNames, named: bool = True) -> Classes:
    ids = tuple(entry.id for entry in entries if entry.id is not None)
    return Classes(
        names=tuple(entry.name for entry in entries),
        colours=tuple(entry.colour or default_colour(index) for index, entry in enumerate(entries)),
        ids=ids if len(ids) == len(entries) else tuple(range(len(entries))),
        named=named,
    )
