"""How a folder is read: the options that a user gives, and the convention that a model remembers."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from intarsia.classes import unpack
from intarsia.data.class_tables.entries import Entry, clean_label, without_void
from intarsia.data.class_tables.table import ClassTable, read_table
from intarsia.data.labels.mapping import Reading
from intarsia.data.manifest.source import MaskValue, Source
from intarsia.errors import FileError
from intarsia.utils.files import PathLike

NO_VOID = "none"  # the word of `--void` that makes 255 an ordinary value

GivenClasses = PathLike | Sequence[str] | Sequence[Mapping[str, Any]]
GivenVoid = Sequence[str | int] | str | int


@dataclass(frozen=True)
class DataOptions:
    """`--format`, `--classes` and `--void`.

    Args:
        format: The name of the folder's format, or None to recognise it.
        classes: A class table, which is held by its content so that it can be stored.
        void: Further mask values, colours or class names to ignore, or `none`.
    """

    format: str | None = None
    classes: ClassTable | None = None
    void: tuple[str, ...] = ()

    @classmethod
    def parse(
        cls, format: str | None = None, classes: GivenClasses | None = None, void: GivenVoid | None = ()
    ) -> DataOptions:
        """Take the options in any form that `open_dataset` does.

        Args:
            format: The name of a format.
            classes: A class table file, a list of names, or the rows that `to_dict` gives.
            void: Mask values or class names, as a list or with commas between.
        """
        table = None if classes is None else _given_table(classes)
        return cls(format=format, classes=table, void=_given_void(void))

    @classmethod
    def stated_by(cls, source: Source, manifest: str) -> DataOptions:
        """The options that a source of a manifest amounts to.

        Args:
            source: The source.
            manifest: The manifest's path, for messages.
        """
        entries = [entry for name, values in source.classes.items() for entry in _stated_entries(name, values)]
        table = ClassTable(tuple(entries), source=manifest) if entries else None
        return cls(format=source.format, classes=table, void=_given_void(source.void))

    def to_dict(self) -> dict[str, Any]:
        """The options that were given, as JSON values that are keywords of `open_dataset`."""
        options: dict[str, Any] = {}
        if self.format:
            options["format"] = self.format
        if self.classes:
            options["classes"] = [asdict(entry) for entry in self.classes.entries]
        if self.void:
            options["void"] = list(self.void)
        return options

    def over(self, earlier: DataOptions) -> DataOptions:
        """Lay these options over earlier ones. Void adds to the earlier void, unless it says `none`.

        Args:
            earlier: The options that count where these say nothing.
        """
        void = self.void if NO_VOID in self.void else tuple(dict.fromkeys(earlier.void + self.void))
        return DataOptions(format=self.format or earlier.format, classes=self.classes or earlier.classes, void=void)


@dataclass(frozen=True)
class Convention:
    """How a dataset was read. It holds no path, so it stays true wherever a model is taken.

    Args:
        options: What the user gave.
        guessed_format: What the folder is taken for without options, or None if it is not recognised.
        own_table: The class table that lay in the folder, which `options` may have overridden.
        reading: Whether the masks held numbers, grey levels or colours.
        entries: Each class with its mask value or colour, the ignored ones and void included.
        named: False where the names were generated from mask values.
    """

    options: DataOptions = field(default_factory=DataOptions)
    guessed_format: str | None = None
    own_table: tuple[Entry, ...] = ()
    reading: Reading = "id"
    entries: tuple[Entry, ...] = ()
    named: bool = True

    @property
    def ignored_names(self) -> list[str]:
        """The names of the classes that `--void` left out."""
        void = self.options.void
        names = [entry.name for entry in without_void(self.entries) if any(self._means(word, entry) for word in void)]
        # A name that was inherited through --init has no entry here.
        for word in void:
            is_name = word != NO_VOID and not word.isdecimal()
            if is_name and not any(self._means(word, entry) for entry in self.entries):
                names.append(word)
        return names

    def _means(self, word: str, entry: Entry) -> bool:
        return entry.answers_to(word, by_colour=self.reading == "colour")

    def options_for(self, guessed_format: str | None, own_table: tuple[Entry, ...]) -> DataOptions:
        """The options that carry over to a folder.

        All do if it is laid out alike and has no class table of its own, or the same one. Otherwise the folder speaks
        for itself, and only the names of the ignored classes carry over, with the format if the folder needs one.

        Args:
            guessed_format: What the folder is taken for without options, or None if it is not recognised.
            own_table: The class table that lies in it, if any.
        """
        has_same_layout = guessed_format in (None, self.guessed_format, self.options.format)
        is_alike = has_same_layout and own_table in ((), self.own_table)
        void = []
        for word in self.options.void:
            # A number may mean another class in another folder, so a class goes by its name.
            names = [entry.name for entry in without_void(self.entries) if self._means(word, entry)]
            if names:
                void += names
            elif is_alike or word in self.ignored_names:
                void.append(word)
        if is_alike:
            return replace(self.options, void=tuple(void))
        return DataOptions(format=None if guessed_format else self.options.format, void=tuple(void))

    def to_dict(self) -> dict[str, Any]:
        """The convention as JSON values."""
        return asdict(self) | {"options": self.options.to_dict()}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Convention:
        """The reverse of `to_dict`.

        Args:
            fields: The stored values.
        """
        return cls(
            options=DataOptions.parse(**fields["options"]),
            guessed_format=fields["guessed_format"],
            own_table=tuple(map(_stored_entry, fields["own_table"])),
            reading=fields["reading"],
            entries=tuple(map(_stored_entry, fields["entries"])),
            named=fields["named"],
        )


def _stated_entries(name: str, values: Sequence[MaskValue]) -> list[Entry]:
    """An entry for each of a class's values. Beside numbers, a single colour is the one that it is drawn in."""
    name = clean_label(name)
    ids = [value for value in values if isinstance(value, int)]
    colours = [unpack(int(value.removeprefix("#"), 16)) for value in values if isinstance(value, str)]
    if ids and len(colours) == 1:
        return [Entry(name, value, colours[0]) for value in ids]
    entries = [Entry(name, id=value) for value in ids] + [Entry(name, colour=colour) for colour in colours]
    return entries or [Entry(name)]


def _stored_entry(row: Mapping[str, Any]) -> Entry:
    colour = row.get("colour")
    return Entry(name=row["name"], id=row.get("id"), colour=tuple(colour) if colour else None)


def _given_void(void: GivenVoid | None) -> tuple[str, ...]:
    if isinstance(void, str | int):
        void = str(void).split(",")
    words = [str(word).strip() for word in void or ()]
    return tuple(word for word in words if word)


def _given_table(classes: GivenClasses) -> ClassTable:
    """The table of a file, of names with commas between, or of a list of names or stored rows."""
    if isinstance(classes, str) and "," in classes:
        classes = classes.split(",")
    if isinstance(classes, Sequence) and not isinstance(classes, str):
        entries = [Entry(clean_label(row)) if isinstance(row, str) else _stored_entry(row) for row in classes]
        return ClassTable(tuple(entry for entry in entries if entry.name), source="--classes")
    path = Path(classes)
    table = read_table(path)
    if table is None:
        raise FileError(path, "lists no classes. Give one name on each line.")
    return table
