"""What a format's reader is given, a `FileTree`, and what it returns, a `Layout`.

A "name" here is a POSIX path relative to the dataset's root. Names are strings, since `Path` is slow in bulk.
"""

import posixpath
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from intarsia.data.class_tables.table import ClassTable, find_table
from intarsia.data.manifest.patterns import Pattern, escape
from intarsia.data.manifest.source import Source
from intarsia.data.naming import FolderSplits
from intarsia.data.sample import Problem, Sample
from intarsia.imaging.masks import MaskValues
from intarsia.imaging.read import is_image_name
from intarsia.utils.files import read_json
from intarsia.utils.parallel import or_error
from intarsia.utils.sequences import common_start


@dataclass
class Layout:
    """A dataset as one format's reader understands it, before any mask is read.

    Args:
        format: The format's name.
        samples: The labelled images.
        problems: What was found to be wrong with the files.
        table: The classes, if the format or a file of the dataset lists them.
        unlabelled: The names of the images that have no labels.
        unlabelled_splits: The split of some of those, where the names of their folders do not tell it.
        sources: What recognition found, stated so that a manifest of these sources reads the same samples. Empty if
            the format's name says it all.
        lists: The format's own list files, for each split.
        lists_folder: The `splits/` folder whose lists are in force.
        aliases: Maps the way that `lists` spell an image to its sample's name.
        refine: For what only the masks can decide. It is called once they are read, with this layout and the distinct
            values of each mask, and may replace `format` and `table`.
    """

    format: str
    samples: list[Sample] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    table: ClassTable | None = None
    unlabelled: list[str] = field(default_factory=list)
    unlabelled_splits: dict[str, str] = field(default_factory=dict)
    sources: list[Source] = field(default_factory=list)
    lists: dict[str, list[Path]] = field(default_factory=dict)
    lists_folder: Path | None = None
    aliases: dict[str, str] = field(default_factory=dict)
    refine: Callable[[Layout, list[MaskValues]], None] | None = None

    def error(self, kind: str, file: Path, message: str, split: str | None = None) -> None:
        """Record a problem that stops the data from being used.

        Args:
            kind: The problem's category, such as `unpaired`.
            file: The file at fault.
            message: The cause and the remedy.
            split: The split that is affected, or None for all of them.
        """
        self.problems.append(Problem(kind, str(file), message, severity="error", split=split))

    def drop_objects(self) -> None:
        """Make the samples tell no objects apart, as where their shapes are scribbles."""
        self.samples = [replace(sample, draw_objects=None) for sample in self.samples]

    def warn(self, kind: str, file: Path, message: str) -> None:
        """Record a problem that leaves the data usable.

        Args:
            kind: The problem's category, such as `unpaired`.
            file: The file or folder concerned.
            message: What the user should know.
        """
        self.problems.append(Problem(kind, str(file), message, severity="warning"))


@dataclass
class FileTree:
    """The files of a dataset. What it works out is cached, since every format's reader asks the same questions.

    Args:
        root: The dataset's folder.
        files: The name of every file in it, sorted.
        given_table: The classes that the user gave, which override the dataset's own.
        forced: Whether the user named the format, so that weak evidence for it is enough.
        source: What the dataset's manifest states about these files.
        joins_sources: Whether the manifest has several sources, each of which is wanted even if it has no split.
    """

    root: Path
    files: list[str]
    given_table: ClassTable | None = None
    forced: bool = False
    source: Source = field(default_factory=Source)
    joins_sources: bool = False

    def ending(self, suffix: str) -> list[str]:
        """The files with an extension, in any case.

        Args:
            suffix: The extension in lower case, with its dot.
        """
        return [name for name in self.files if name.lower().endswith(suffix)]

    def patterns(self, texts: Iterable[str]) -> list[Pattern]:
        """Path patterns, ready to match the files. A folder's name stands for all that it holds.

        Args:
            texts: The patterns as a manifest has them.
        """
        patterns = []
        for text in texts:
            folder = text.replace("\\", "/").removeprefix("./").rstrip("/")
            if folder in ("", "."):
                patterns.append(Pattern("*"))
            elif folder in self.folders:
                patterns.append(Pattern(f"{escape(folder)}/**/*"))
            else:
                patterns.append(Pattern(text))
        return patterns

    def matching(self, texts: Iterable[str]) -> list[str]:
        """The files that match any of some path patterns.

        Args:
            texts: The patterns as a manifest has them.
        """
        patterns = self.patterns(texts)
        return [name for name in self.files if any(pattern.fits(name) for pattern in patterns)]

    def subtree(self, folder: str) -> FileTree:
        """The files below a folder, relative to it.

        Args:
            folder: A folder of this tree, or "" for its root.
        """
        if not folder:
            return FileTree(self.root, self.files)
        prefix = f"{folder}/"
        first = bisect_left(self.files, prefix)
        end = bisect_left(self.files, f"{folder}0")  # "0" is the character after "/"
        return FileTree(self.root / folder, [name.removeprefix(prefix) for name in self.files[first:end]])

    def folders_matching(self, home: str, text: str) -> list[str]:
        """The folders that a source's `folder` stands for: itself, or each one that its wildcard matches.

        Args:
            home: The folder of the manifest.
            text: The `folder` as the manifest has it.
        """
        folder = posixpath.normpath(posixpath.join(home, text.replace("\\", "/")))
        if folder == ".":
            return [""]
        if "*" not in text:
            return [folder]
        depth = folder.count("/")
        matches = [name for name in self.folders if name.count("/") == depth and fnmatchcase(name, folder)]
        return sorted(matches) or [folder]

    @cached_property
    def folders(self) -> set[str]:
        """Every folder that holds a file, however deep."""
        return self.paths.difference(self.files)

    @cached_property
    def images(self) -> list[str]:
        """The image files, masks included."""
        return [name for name in self.files if is_image_name(name)]

    @cached_property
    def paths(self) -> set[str]:
        """Every file and every folder that holds one."""
        paths = set(self.files)
        for folder in {folder_of(name) for name in self.files}:
            parts = folder.split("/")
            for depth in range(1, len(parts) + 1):
                paths.add("/".join(parts[:depth]))
        return paths

    @cached_property
    def outer_folders(self) -> list[str]:
        """The root, as "", and each folder below it that holds all of the images."""
        image_folders = {tuple(name.split("/")[:-1]) for name in self.images}
        if not image_folders:
            return [""]
        any_folder = next(iter(image_folders))
        shared_depth = common_start(*image_folders)
        return ["/".join(any_folder[:depth]) for depth in range(shared_depth + 1)]

    @property
    def shared_depth(self) -> int:
        """How many leading folder names all of the images share."""
        return len(self.outer_folders) - 1

    @cached_property
    def splits(self) -> FolderSplits:
        """The split of each folder."""
        return self.splits_with(())

    def splits_with(self, names: Iterable[str]) -> FolderSplits:
        """The split of each folder, for a format whose file names tell splits too.

        Args:
            names: Further paths that count as folders, such as `annotations/instances_val`.
        """
        folders = [folder_of(name) for name in self.files]
        return FolderSplits([*folders, *names], self.shared_depth)

    @cached_property
    def table(self) -> ClassTable | None:
        """The classes that the user gave, or else those that a file of the dataset lists."""
        return self.given_table or find_table(self.root, self.files)

    @cached_property
    def documents(self) -> dict[str, Any]:
        """The content of each JSON file, or the FileError that reading it gave. labelme's files are abridged."""
        read = or_error(read_json)
        return {name: _abridge_labelme(read(self.root / name)) for name in self.ending(".json")}


def _abridge_labelme(document: Any) -> Any:
    """Reduce a labelme document's image to whether it has one, and its shapes to their labels and types.

    A dataset has thousands of these files. Each is read again when it is drawn, so only what recognises it is kept.
    """
    if isinstance(document, dict) and isinstance(document.get("shapes"), list):
        document["imageData"] = bool(document.get("imageData"))
        shapes = (shape for shape in document["shapes"] if isinstance(shape, dict))
        document["shapes"] = [(shape.get("label"), shape.get("shape_type")) for shape in shapes]
    return document


def folder_of(name: str) -> str:
    """`a/b` for `a/b/c.png`, and "" for a file in the root.

    Args:
        name: A relative POSIX path.
    """
    return name.rpartition("/")[0]


def file_name_of(name: str) -> str:
    """`c.png` for `a/b/c.png`.

    Args:
        name: A relative POSIX path.
    """
    return name.rpartition("/")[2]


def stem_of(name: str) -> str:
    """`c` for `a/b/c.png`.

    Args:
        name: A relative POSIX path.
    """
    file_name = file_name_of(name)
    return file_name.rpartition(".")[0] or file_name
