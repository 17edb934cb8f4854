"""Which split each image belongs to, from the dataset's folders, list files and YAML file, and from `splits/`.

The split that a dataset came with is its *given* split. The lists that `intarsia split` writes are the *stored* ones.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from intarsia.data.naming import Mark, mark_of
from intarsia.data.sample import SPLITS, Sample
from intarsia.data.scan import FileTree, Layout, folder_of
from intarsia.data.splits.finder import SampleFinder
from intarsia.data.splits.lists import PREVIOUS_LISTS, SPLITS_FOLDER, Sources, lists_in, stored_lists
from intarsia.data.splits.yaml_splits import yaml_sources
from intarsia.errors import FileError, list_some
from intarsia.imaging.read import is_image_name

HELD_OUT = ("val", "test")


def apply_lists(tree: FileTree, layout: Layout) -> None:
    """Settle each sample's split, and drop those of no known use. The lists in `splits/` have the last word.

    Args:
        tree: The dataset's files.
        layout: All paired samples. It is changed in place.
    """
    stored = _find_stored_lists(tree, [sample.name for sample in layout.samples])
    if not stored:
        apply_given_splits(tree, layout)
        return
    # The given split only places what the stored lists do not name, so its faults are no problems.
    try:
        given, left_out = _given_splits(tree, replace(layout, problems=[]))
    except FileError:
        given = _splits_by_folder(layout)
        left_out = set()
    _apply_stored_lists(tree, layout, stored, given, left_out)


def apply_given_splits(tree: FileTree, layout: Layout) -> None:
    """`apply_lists` without the lists in `splits/`.

    Args:
        tree: The files of one of the dataset's sources.
        layout: Its paired samples. It is changed in place.
    """
    given, left_out = _given_splits(tree, layout)
    layout.samples = _with_given_splits(layout.samples, given, left_out)


def apply_outer_lists(tree: FileTree, layout: Layout) -> None:
    """Let the lists in the root's `splits/` move samples whose own sources have placed them already.

    Args:
        tree: All of the dataset's files.
        layout: The samples of all sources. It is changed in place.
    """
    stored = stored_lists(tree.root / SPLITS_FOLDER, [sample.name for sample in layout.samples])
    if stored:
        _apply_stored_lists(tree, layout, stored, given=_splits_by_folder(layout), left_out=set())


def pin_splits(tree: FileTree, layout: Layout, pinned: Mapping[str, str]) -> None:
    """Put some samples into the splits that a run recorded, whatever the dataset says of them.

    Args:
        tree: The dataset's files.
        layout: All paired samples. Those that are not pinned stay as `apply_lists` would leave them.
        pinned: The split of each name.
    """
    usual = replace(layout, problems=[])
    with suppress(FileError):  # the run does not depend on the dataset's own split
        apply_lists(tree, usual)
    placed = [replace(sample, split=pinned[sample.name]) for sample in layout.samples if sample.name in pinned]
    layout.samples = placed + [sample for sample in usual.samples if sample.name not in pinned]


def _find_stored_lists(tree: FileTree, names: list[str]) -> Sources:
    """The lists in the outermost `splits/`, which lies deeper if the dataset is opened from its parent."""
    for outer in tree.outer_folders:
        for folder in (SPLITS_FOLDER, SPLITS_FOLDER.capitalize()):
            lists = stored_lists(tree.root / outer / folder, names)
            if lists:
                return lists
    return {}


def _apply_stored_lists(
    tree: FileTree, layout: Layout, stored: Sources, given: dict[str, str], left_out: set[str]
) -> None:
    first_lists = next(iter(stored.values()))
    folder = first_lists[0].parent
    layout.lists_folder = folder
    if folder.name == PREVIOUS_LISTS:
        layout.lists_folder = folder.parent
        cause = "was left by an interrupted `intarsia split`, so its lists are used. Run the command again."
        layout.warn("unlisted", folder, cause)

    listed = _read_sources(tree, layout, stored)
    left_out -= listed.keys()
    if left_out:
        outcome = "The dataset's own split omits them too, so they are left out. Add them to a list to use them."
        _warn_unlisted(layout, folder, sorted(left_out), outcome)

    samples = []
    unlisted = []
    for sample in _with_given_splits(layout.samples, given, left_out):
        if sample.name in listed:
            samples.append(replace(sample, split=listed[sample.name], is_listed=True))
        else:
            samples.append(replace(sample, split=sample.split or "train", is_listed=False))
            unlisted.append(sample.name)
    layout.samples = samples
    if unlisted:
        outcome = "They join train, unless the dataset holds them out. Run `intarsia split` to place them."
        _warn_unlisted(layout, folder, unlisted, outcome)


def _warn_unlisted(layout: Layout, folder: Path, names: list[str], outcome: str) -> None:
    layout.warn("unlisted", folder, f"no list names {list_some(names, 3)}. {outcome}")


def _with_given_splits(samples: list[Sample], given: dict[str, str], left_out: set[str]) -> list[Sample]:
    return [
        replace(sample, split=given.get(sample.name), given_split=given.get(sample.name))
        for sample in samples
        if sample.name not in left_out
    ]


def _splits_by_folder(layout: Layout) -> dict[str, str]:
    return {sample.name: sample.split for sample in layout.samples if sample.split}


def _given_splits(tree: FileTree, layout: Layout) -> tuple[dict[str, str], set[str]]:
    """The split of each image by the dataset's own account, and the images that it leaves out."""
    by_folder = _splits_by_folder(layout)
    by_source = {sample.name: sample.given_split for sample in layout.samples if sample.given_split}
    if len(by_source) == len(layout.samples):
        return by_source, set()

    stated: Sources = {split: _as_paths(tree, texts) for split, texts in tree.source.splits.items()}
    sources = stated or layout.lists or yaml_sources(tree, layout)
    sources = sources or _loose_lists(tree, layout, set(by_folder.values()))
    if "train" in sources:  # then lying in a train folder is not enough
        by_folder = {name: split for name, split in by_folder.items() if split in HELD_OUT}
    given = by_folder | _read_sources(tree, layout, sources) | by_source
    rest = [sample.name for sample in layout.samples if sample.name not in given]
    if not rest:
        return given, set()

    if "train" in sources:
        _warn_unlisted(layout, sources["train"][0].parent, rest, "They are left out.")
        return given, set(rest)
    if stated or (tree.joins_sources and given):
        return given | dict.fromkeys(rest, "train"), set()
    no_split = f"no split is known for {list_some(rest, 3)}."
    if any(sample.split == "train" and _is_plainly_train(tree, sample) for sample in layout.samples):
        remedy = "To use them, move them into a train, val or test folder, or name them in a list in splits/."
        layout.warn("unlisted", tree.root, f"{no_split} They are left out. {remedy}")
        return given, set(rest)
    if sources or "train" in given.values():
        layout.warn("unlisted", tree.root, f"{no_split} They join train.")
        given |= dict.fromkeys(rest, "train")
    return given, set()


def _as_paths(tree: FileTree, texts: Sequence[str]) -> list[Path]:
    """The images that a manifest's patterns for a split match. A pattern that matches no image names list files."""
    paths = []
    for text in texts:
        names = tree.matching([text])
        images = [name for name in names if is_image_name(name)]
        paths += [tree.root / name for name in images or names]
    return paths


def _is_plainly_train(tree: FileTree, sample: Sample) -> bool:
    """A folder called `train_station` is too little reason to leave out the folders beside it."""
    names = folder_of(sample.name).split("/")
    if sample.annotation.is_relative_to(tree.root):
        names += sample.annotation.relative_to(tree.root).with_suffix("").parts
    return any(mark_of(name) == Mark("train", is_plain=True) for name in names)


def _loose_lists(tree: FileTree, layout: Layout, folder_splits: set[str]) -> Sources:
    """Lists beside the data. They outrank the folders only where they put labelled images into a further split."""
    for folder in tree.outer_folders:
        lists = lists_in(tree, folder)
        further = {path: split for split, paths in lists.items() if split not in folder_splits for path in paths}
        if not further:
            continue
        if not folder_splits:
            return lists
        finder = SampleFinder(tree, layout)
        if not all(finder.is_unlabelled(path, split) for path, split in further.items()):
            return lists
        for path, split in further.items():
            if split in HELD_OUT:
                finder.hold_out_unlabelled(path, split)
        first_list = next(iter(further))
        layout.warn("unpaired", first_list, "lists only images without masks, so the folders give the splits.")
    return {}


def _read_sources(tree: FileTree, layout: Layout, sources: Sources) -> dict[str, str]:
    """The split of each image that a list file or a folder names."""
    if not sources:
        return {}
    finder = SampleFinder(tree, layout)
    assigned: dict[str, str] = {}
    earlier_splits: list[set[str]] = []
    for split in SPLITS:
        if split not in sources:
            continue
        paths = sources[split]
        members = {name for path in paths for name in finder.members(path, split)}
        # A split that takes in the whole of another, as `val: images/train` does, holds none of it out.
        is_held_out = split in HELD_OUT
        for earlier in earlier_splits:
            if earlier and earlier <= members:
                is_held_out = False
                members -= earlier
                cause = f"its {split} split repeats another whole split. Those images do not count as {split}."
                layout.warn("duplicate", paths[0], cause)
        for path in paths:
            if is_held_out and path.is_dir():
                finder.hold_out_unlabelled(path, split)
        # Otherwise the later split wins, so that nothing held out is trained on.
        repeated = sorted(members & assigned.keys())
        if repeated:
            layout.warn("duplicate", paths[0], f"repeats {list_some(repeated)} of another list. They count as {split}.")
        assigned |= dict.fromkeys(members, split)
        earlier_splits.append(members)
    return assigned
