"""Finding the samples that a list file or a folder stands for."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from intarsia.data.naming import MASK_WORDS, words
from intarsia.data.reading.stacks import stack_name
from intarsia.data.scan import FileTree, Layout, folder_of
from intarsia.data.splits.lists import NameIndex, has_folder, read_list
from intarsia.errors import FileError, list_some
from intarsia.imaging.read import is_image_name


class SampleFinder:
    """Matches the lines of list files to a dataset's samples.

    Args:
        tree: The dataset's files.
        layout: Its samples. A list or a line that cannot be followed is added to its problems.
    """

    def __init__(self, tree: FileTree, layout: Layout) -> None:
        self._tree = tree
        self._layout = layout
        # A stack's own name stands for all of its pages.
        self._pages: dict[str, list[str]] = defaultdict(list)
        for sample in layout.samples:
            if sample.page is not None:
                self._pages[stack_name(sample)].append(sample.name)
        self._names = {sample.name for sample in layout.samples} | self._pages.keys()
        self._index = NameIndex([*(sample.name for sample in layout.samples), *self._pages])
        unlabelled = self._unlabelled_images()
        self._index_with_unlabelled = NameIndex([*self._names, *unlabelled]) if unlabelled else None

    def members(self, path: Path, split: str) -> list[str]:
        """The names of the samples in a folder, a list or an image file.

        Args:
            path: A folder, a list file or an image within the dataset.
            split: The split that it defines.
        """
        return [page for name in self._files_in(path, split) for page in self._pages.get(name, [name])]

    def _files_in(self, path: Path, split: str) -> list[str]:
        if is_image_name(path.name) and not path.is_dir():
            name = self._relative(path)
            if name in self._names:
                return [name]
            self._layout.unlabelled_splits[name] = split
            return []
        if path.is_dir():
            return self._inside(path, self._names)
        try:
            matches = self._match_lines(path, split)
        except FileError as error:
            self._layout.error("unreadable", path, error.cause)
            return []
        if split == "test" and matches and not any(matches.values()):
            self._layout.warn("unpaired", path, "lists only images without masks, so there is no test split.")
            self.hold_out_unlabelled(path, split)
            return []

        members = []
        for line, names in matches.items():
            if len(names) == 1:
                members.append(names[0])
                continue
            if names:
                cause = f"could be {list_some(names)}. Give more of its path"
            elif self._place_unlabelled(line, split):
                continue
            else:
                cause = "is no image with a mask. Add them"
            self._layout.error("unpaired", path, f"lists '{line}', which {cause}, or remove the line.", split)
        return members

    def is_unlabelled(self, path: Path, split: str) -> bool:
        """Whether a list names no sample. One that cannot be read is left for `members` to report.

        Args:
            path: A list file within the dataset.
            split: The split that it defines.
        """
        try:
            return not any(self._match_lines(path, split).values())
        except FileError:
            return False

    def hold_out_unlabelled(self, path: Path, split: str) -> None:
        """Record the split of the images without labels in a folder or a list. They keep it when they are painted.

        Args:
            path: A folder or a list file within the dataset.
            split: The split that it defines.
        """
        if path.is_dir():
            self._layout.unlabelled_splits |= dict.fromkeys(self._inside(path, self._layout.unlabelled), split)
            return
        for line in self._match_lines(path, split):
            self._place_unlabelled(line, split)

    def _inside(self, folder: Path, names: Iterable[str]) -> list[str]:
        prefix = "" if folder == self._tree.root else f"{self._relative(folder)}/"
        return [name for name in names if name.startswith(prefix)]

    def _place_unlabelled(self, line: str, split: str) -> bool:
        """Whether a line names an image without labels, which is no error. Its split is recorded."""
        if self._index_with_unlabelled is None:
            return False
        names = [name for name in self._index_with_unlabelled.find_listed(line) if name not in self._names]
        self._layout.unlabelled_splits |= dict.fromkeys(names, split)
        return bool(names)

    def _unlabelled_images(self) -> list[str]:
        """The image files that are neither a sample nor a mask."""
        annotations = {file for sample in self._layout.samples for file in sample.files[1:]}
        unlabelled = []
        for name in self._tree.images:
            if name in self._names or self._tree.root / name in annotations:
                continue
            folder_name = posixpath.basename(folder_of(name))
            if MASK_WORDS.isdisjoint(words(folder_name)):
                unlabelled.append(name)
        return unlabelled

    def _relative(self, path: Path) -> str:
        return path.relative_to(self._tree.root).as_posix()

    def _match_lines(self, path: Path, split: str) -> dict[str, list[str]]:
        """The samples that each line could mean. A line that starts with # is a comment, unless it names one."""
        list_folder = folder_of(self._relative(path))
        matches = {}
        for line in read_list(path):
            names = self._match_line(line, list_folder, split)
            if names or not line.startswith("#"):
                matches[line] = names
        return matches

    def _match_line(self, line: str, list_folder: str, split: str) -> list[str]:
        """An exact name always comes before a guess."""
        exact_names = []
        if line.startswith("./"):
            exact_names.append(posixpath.normpath(posixpath.join(list_folder, line)))
        exact_names += [line, self._layout.aliases.get(line, "")]
        exact_names += [f"{outer}/{line}" for outer in self._tree.outer_folders]
        for name in exact_names:
            if name in self._names:
                return [name]

        is_commented_out = line.startswith("#") and "/" in line
        if is_commented_out or self._means_unlabelled(line, split):
            return []
        return self._index.find_listed(line)

    def _means_unlabelled(self, line: str, split: str) -> bool:
        """Whether an image without a mask fits the line better than any sample, by its path or by its split."""
        if self._index_with_unlabelled is None:
            return False
        best = self._index_with_unlabelled.find_listed(line)
        if best and has_folder(line) and self._names.isdisjoint(best):
            return True
        best_in_split = [name for name in best if self._tree.splits.split_of(folder_of(name)) == split]
        return bool(best_in_split) and self._names.isdisjoint(best_in_split)
