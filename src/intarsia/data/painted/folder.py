"""The folder of painted labels: a list of classes, and a mask of their indices for each image that was painted on."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from intarsia.classes import MAX_CLASSES, VOID, Array, Classes, Colour, name_key, pack, unpack
from intarsia.data.labels.mapping import LabelMapping
from intarsia.data.scan import FileTree
from intarsia.errors import FileError
from intarsia.imaging.masks import read_raw_mask
from intarsia.utils.files import PAINTED_FOLDER, list_files, read_json, write_json

CLASSES_FILE = "classes.json"
MASK_SUFFIX = ".png"  # it follows the image's own, so that `a.jpg` and `a.tif` cannot share a mask


@dataclass(frozen=True)
class PaintedClass:
    """One class of the painted masks. Its place in the list is its value there, and never changes.

    Args:
        name: What it is called now.
        colour: Its colour, as `#rrggbb`.
        original: Its name in the dataset's own labels, or None if it was added on the page.
        value: Its number or packed colour in the dataset's own masks, by which it is found if that name changes.
        removed: Whether it was removed. No mask holds it then, and it only keeps the later classes in their places.
        former_names: What it was called before, as a model that was trained then still calls it.
    """

    name: str
    colour: Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]
    original: str | None = None
    value: int | None = None
    removed: bool = False
    former_names: tuple[str, ...] = ()

    @property
    def rgb(self) -> Colour:
        """Its colour as three numbers."""
        return unpack(int(self.colour[1:], 16))


class ClassesFile(BaseModel, defer_build=True):  # every command imports it, and few read one
    """The content of `classes.json`."""

    format_version: Literal[1]
    classes: Annotated[list[PaintedClass], Field(max_length=MAX_CLASSES)]


@dataclass(frozen=True)
class PaintedFolder:
    """The painted labels of the images below one folder.

    Args:
        root: The dataset's folder, or with `part` a folder above it.
        home: The folder that was opened for labelling, relative to `root`. Usually it is `root` itself.
        part: Where the dataset is only a sub-folder of the one that was labelled, its path from that one.
    """

    root: Path
    home: str = ""
    part: str = ""

    @property
    def path(self) -> Path:
        """The folder, which need not exist yet."""
        return self.root / self.home / PAINTED_FOLDER

    @property
    def classes_file(self) -> Path:
        """The list of classes, which is written before the first mask."""
        return self.path / CLASSES_FILE

    def lock(self) -> AbstractContextManager[object]:
        """A lock for the threads and processes that change the folder. Readers need none."""
        from filelock import FileLock  # an install for predicting lacks it

        return FileLock(self.path / ".lock")

    def mask_file(self, image: str) -> Path:
        """Where an image's mask is kept.

        Args:
            image: The image's name, relative to `home`.
        """
        return self.path / "masks" / f"{image}{MASK_SUFFIX}"

    def mask_files(self) -> dict[str, Path]:
        """The mask of each painted image, by the image's name within the dataset."""
        masks = self.path / "masks" / self.part
        prefix = f"{self.home}/" if self.home else ""
        names = list_files(masks) if os.path.isdir(masks) else []
        return {prefix + name.removesuffix(MASK_SUFFIX): masks / name for name in names if name.endswith(MASK_SUFFIX)}

    def read_classes(self) -> list[PaintedClass]:
        """The classes, in the order of their values. There are none before the first is saved."""
        if not self.classes_file.exists() and not self.mask_files():
            return []
        try:
            return ClassesFile.model_validate(read_json(self.classes_file)).classes
        except ValidationError:
            cause = "is damaged, or comes from a newer intarsia. Restore it from a backup, or upgrade."
            raise FileError(self.classes_file, cause) from None

    def write_classes(self, classes: Sequence[PaintedClass]) -> None:
        """Replace the list of classes.

        Args:
            classes: All of them.
        """
        content = ClassesFile(format_version=1, classes=list(classes))
        write_json(self.classes_file, content.model_dump(exclude_defaults=True))


def find_painted(tree: FileTree) -> list[PaintedFolder]:
    """Every folder of painted labels for a dataset. The outermost comes last, since it has the last word.

    Args:
        tree: The dataset's files.
    """
    folders = [PaintedFolder(tree.root, home) for home in sorted({"", *tree.folders}, reverse=True)]
    return [folder for folder in folders if folder.path.is_dir()] + painted_further_up(tree.root)


def painted_further_up(root: Path) -> list[PaintedFolder]:
    """The painted labels of the folders above a dataset that have masks for its images, the outermost last.

    Args:
        root: The dataset's folder.
    """
    root = root.resolve()
    folders = [PaintedFolder(parent, part=root.relative_to(parent).as_posix()) for parent in root.parents]
    return [folder for folder in folders if folder.mask_files()]


def read_painted_mask(file: Path, content: bytes, class_count: int) -> Array:
    """The (H, W) values of a painted mask, with VOID where nothing is painted.

    Args:
        file: The mask's file, for messages.
        content: Its bytes.
        class_count: How many classes its folder lists.
    """
    values = read_raw_mask(file, content).values
    if values.dtype != "uint8" or ((values >= class_count) & (values != VOID)).any():
        raise FileError(file, f"holds values that {CLASSES_FILE} does not list. Restore it, or remove it.")
    return values


def own_value(classes: Classes, index: int) -> int:
    """A class's number or packed colour in the dataset's own masks.

    Args:
        classes: The dataset's classes.
        index: Which of them.
    """
    return pack(classes.colours[index]) if classes.ids is None else classes.ids[index]


def match_classes(painted: Sequence[PaintedClass], own: LabelMapping) -> list[int | None]:
    """Which of a dataset's own classes each painted one is, or None. The dataset's may have been renamed since.

    Args:
        painted: The painted classes.
        own: The mapping of the dataset's own labels.
    """
    classes = own.classes
    listed = {entry.name for entry in own.entries}  # one that is listed but ignored was not renamed
    by_name = {name_key(name): index for index, name in enumerate(classes.names)}
    by_value: dict[int | None, int] = {own_value(classes, index): index for index in range(len(classes))}
    best_clue_first = (
        [by_name.get(name_key(entry.original or "")) for entry in painted],
        [by_name.get(name_key(entry.name)) for entry in painted],
        [None if entry.original in listed else by_value.get(entry.value) for entry in painted],
    )
    matches: list[int | None] = [None] * len(painted)
    for guesses in best_clue_first:
        for position, guess in enumerate(guesses):
            if matches[position] is None and guess not in matches and not painted[position].removed:
                matches[position] = guess
    return matches
