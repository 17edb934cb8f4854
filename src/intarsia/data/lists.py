"""List files, which say which split each image belongs to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from intarsia.data.images import IMAGE_SUFFIXES, is_image_name
from intarsia.data.layout import SPLIT_WORDS, SPLITS, Layout, Tree, common_start, folder_of, stem_of
from intarsia.errors import FileError, some
from intarsia.files import read_text, write_file

SPLITS_FOLDER = "splits"
FIRST_PATH = re.compile(rf".+?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?=$|[\s,;\"])", re.IGNORECASE)


def read_list(path: Path) -> list[str]:
    lines = (line.strip() for line in read_text(path).splitlines())
    return [line for line in lines if line]


def write_lists(folder: Path, names: Mapping[str, Iterable[str]]) -> None:
    for split, members in names.items():
        write_file(folder / f"{split}.txt", "".join(f"{name}\n" for name in members))


def lists_in(tree: Tree, folder: str) -> dict[str, Path]:
    names = (name for name in tree.ending(".txt") if folder_of(name).lower() == folder.lower())
    stems = {stem_of(name).lower().removesuffix("_list"): name for name in names}
    return {SPLIT_WORDS[stem]: tree.root / name for stem, name in stems.items() if stem in SPLIT_WORDS}


class NameIndex:
    """Finds the file that a path from another machine, or a bare stem, refers to."""

    def __init__(self, names: Iterable[str]) -> None:
        self.by_stem: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self.by_stem[stem_of(name).casefold()].append(name)

    def find(self, reference: str, near: str = "") -> list[str]:
        """The names that share the longest ending with `reference`, and then the longest start with `near`."""
        path = reference.replace("\\", "/")
        path = path if is_image_name(path) else f"{path}.?"
        candidates = self.by_stem.get(stem_of(path).casefold(), [])
        if len(candidates) < 2:
            return candidates

        def fit(name: str) -> tuple[int, ...]:
            folders = common_start(folder_of(name).split("/")[::-1], folder_of(path).split("/")[::-1])
            same_file = name.rpartition("/")[2] == path.rpartition("/")[2]
            nearness = common_start(name.split("/")[:-1], near.split("/"))
            return name == path, folders, same_file, nearness

        fits = [fit(name) for name in candidates]
        best = max(fits)
        return [name for name, score in zip(candidates, fits, strict=True) if score == best]

    def find_listed(self, line: str) -> list[str]:
        """A line is a path or a stem, perhaps in quotes or followed by its mask's path."""
        first = FIRST_PATH.match(line.lstrip('"'))
        return self.find(line) if not first and self.find(line) else self.find(first[0] if first else line.strip('",;'))


def apply_lists(tree: Tree, layout: Layout) -> None:
    """Our own `splits/` overrides the layout. Other lists count only where the folders name no split."""
    own = lists_in(tree, SPLITS_FOLDER)
    lists = own or layout.lists or ({} if any(sample.split for sample in layout.samples) else lists_in(tree, ""))
    if not lists:
        return
    index = NameIndex(sample.name for sample in layout.samples)
    assigned: dict[str, str] = {}
    for split in (split for split in SPLITS if split in lists):  # later splits win, so nothing held out is trained on
        try:
            members = _members(layout, lists[split], split, index)
        except FileError as error:
            layout.error("unreadable", lists[split], error.cause)
            continue
        if repeated := [name for name in members if assigned.get(name, split) != split]:
            layout.warn("duplicate", lists[split], f"repeats {some(repeated)} of another list. They count as {split}.")
        assigned |= dict.fromkeys(members, split)

    if unlisted := [sample.name for sample in layout.samples if sample.name not in assigned]:
        joins = bool(own) or "train" not in lists
        fate = "They join train." if joins else "They are left out."
        layout.warn("unlisted", next(iter(lists.values())).parent, f"no list names {some(unlisted, 3)}. {fate}")
        assigned |= dict.fromkeys(unlisted, "train") if joins else {}
    layout.samples = [replace(s, split=assigned[s.name]) for s in layout.samples if s.name in assigned]


def _members(layout: Layout, path: Path, split: str, index: NameIndex) -> list[str]:
    found = {line: index.find_listed(line) for line in read_list(path)}
    found = {line: names for line, names in found.items() if names or not line.startswith("#")}
    if split == "test" and found and not any(found.values()):
        layout.warn("unpaired", path, "lists only images without masks, so there is no test split.")
        return []
    for line, names in found.items():
        if len(names) != 1:
            cause = f"could be {some(names)}. Give more of its path" if names else "is no image with a mask. Add them"
            layout.error("unpaired", path, f"lists '{line}', which {cause}, or remove the line.", split)
    return [names[0] for names in found.values() if len(names) == 1]
