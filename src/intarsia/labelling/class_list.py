"""The classes on the page: the dataset's own, and those that the user adds and renames."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from intarsia.classes import MAX_CLASSES, VOID, Array, Classes, default_colour, hex_colour, is_background, name_key
from intarsia.data.class_tables.entries import Entry, clean_label
from intarsia.data.labels.mapping import LabelMapping
from intarsia.data.painted.folder import PaintedClass, PaintedFolder, match_classes, own_value, read_painted_mask
from intarsia.errors import IntarsiaError
from intarsia.imaging.drawing import brightened
from intarsia.utils.files import read_bytes

LONGEST_NAME = 100  # characters


class ClassList:
    """The classes of the painted masks. The file is read for each question, since another server may change it.

    Args:
        folder: Where they are stored.
        own: The mapping of the dataset's own labels.
    """

    def __init__(self, folder: PaintedFolder, own: LabelMapping) -> None:
        self._folder = folder
        self._own = own

    def entries(self) -> list[PaintedClass]:
        """The stored classes, followed by any of the dataset's own that are not among them."""
        entries = self._folder.read_classes()
        matches = match_classes(entries, self._own)
        shown = brightened(self._own.classes)
        for index, name in enumerate(shown.names):
            value = own_value(self._own.classes, index)
            if index not in matches:
                entries.append(PaintedClass(name, hex_colour(shown.colours[index]), name, value))
                continue
            position = matches.index(index)
            stored = entries[position]
            is_renamed = stored.name != stored.original
            entries[position] = replace(stored, name=stored.name if is_renamed else name, original=name, value=value)
        return entries

    def names(self) -> list[str]:
        """What the classes are called, in the order of their values. A removed one has an empty name."""
        return ["" if entry.removed else entry.name for entry in self.entries()]

    def names_for(self, model_names: Sequence[str]) -> list[str]:
        """`names`, with a former name for each class that a model knows only by that.

        Args:
            model_names: What the model calls its classes.
        """
        names = self.names()
        known = set(map(name_key, model_names))
        for value, entry in enumerate(self.entries()):
            if not entry.removed and name_key(entry.name) not in known:
                unclaimed = known.difference(map(name_key, names))
                names[value] = next((name for name in entry.former_names if name_key(name) in unclaimed), entry.name)
        return names

    def classes(self) -> Classes:
        """Their names and colours."""
        entries = self.entries()
        return Classes(tuple(entry.name for entry in entries), tuple(entry.rgb for entry in entries))

    def own_lookup(self) -> Array:
        """A (256,) table from the dataset's own class indices to the values of the painted masks."""
        table = np.full(VOID + 1, VOID, np.uint8)
        for value, index in enumerate(match_classes(self.entries(), self._own)):
            if index is not None:
                table[index] = value
        return table

    def store(self, mask: Array) -> None:
        """Make sure that the file lists every class. Call it under the folder's lock, before a mask is written.

        Args:
            mask: That mask. A removed class comes back if it holds one, as it may after a redo or from another tab.
        """
        entries = self.entries()
        for value, entry in enumerate(entries):
            if entry.removed and value in mask:
                entries[value] = replace(entry, name=_free_name(entry.name, entries), removed=False)
        self._save(entries)

    def add(self, names: Sequence[str]) -> list[int]:
        """Add classes, all or none, and return their values.

        Args:
            names: Their names. Those that exist already are passed over.
        """
        names = [_valid_name(name) for name in names]
        with self._folder.lock():
            entries = self.entries()
            values = {name_key(entry.name): value for value, entry in enumerate(entries) if not entry.removed}
            for name in names:
                if name_key(name) not in values and len(entries) <= MAX_CLASSES:
                    values[name_key(name)] = len(entries)
                    entries.append(PaintedClass(name, _free_colour(name, entries)))
            self._save(entries)
        return [values[name_key(name)] for name in names]

    def rename(self, new_names: dict[int, str]) -> None:
        """Give some classes other names. No mask changes.

        Args:
            new_names: The new name of each, by its value.
        """
        with self._folder.lock():
            entries = self.entries()
            for value, name in new_names.items():
                entry = _entry(entries, value)
                former_names = tuple(dict.fromkeys([entry.name, *entry.former_names]))
                entries[value] = replace(entry, name=_valid_name(name), former_names=former_names)
            keys = [name_key(entry.name) for entry in entries if not entry.removed]
            if len(set(keys)) < len(keys):
                raise IntarsiaError("Another class has that name already.")
            self._save(entries)

    def remove(self, value: int) -> None:
        """Remove a class that was added here, unless a mask holds it. No mask changes.

        Args:
            value: The class's value.
        """
        with self._folder.lock():
            entries = self.entries()
            entry = _entry(entries, value)
            if value in self.own_lookup():
                raise IntarsiaError(f"'{entry.name}' is one of the dataset's own classes. Leave it out with --void.")
            for image, file in self._folder.mask_files().items():
                if value in read_painted_mask(file, read_bytes(file), len(entries)):
                    raise IntarsiaError(f"'{entry.name}' is painted on {image}. Erase it there first, or rename it.")
            entries[value] = replace(entry, removed=True)
            self._save(entries)

    def _save(self, entries: list[PaintedClass]) -> None:
        if len(entries) > MAX_CLASSES:
            raise IntarsiaError(f"A dataset has at most {MAX_CLASSES} classes.")
        if entries != self._folder.read_classes():
            self._folder.write_classes(entries)


def _entry(entries: Sequence[PaintedClass], value: int) -> PaintedClass:
    if value not in range(len(entries)):
        raise IntarsiaError(f"There is no class number {value}.")
    return entries[value]


def _valid_name(text: str) -> str:
    name = clean_label(text)
    has_control_codes = any(character < " " or "\x7f" <= character <= "\x9f" for character in name)
    if not 0 < len(name) <= LONGEST_NAME or has_control_codes:
        raise IntarsiaError(f"A class's name has 1 to {LONGEST_NAME} printable characters.")
    if Entry(name).is_void:
        raise IntarsiaError(f"'{name}' is the word for pixels without a label. Leave them unpainted, or erase them.")
    return name


def _free_name(name: str, entries: Sequence[PaintedClass]) -> str:
    """A name, with a number after it if a class has it already."""
    taken = {name_key(entry.name) for entry in entries if not entry.removed}
    names = itertools.chain([name], (f"{name} {number}" for number in itertools.count(2)))
    return next(name for name in names if name_key(name) not in taken)


def _free_colour(name: str, entries: Sequence[PaintedClass]) -> str:
    """The first usual colour that no class has. The very first, black, is kept for the background."""
    taken = {entry.colour for entry in entries if not entry.removed}
    colours = (hex_colour(default_colour(index)) for index in itertools.count(0 if is_background(name) else 1))
    return next(colour for colour in colours if colour not in taken)
