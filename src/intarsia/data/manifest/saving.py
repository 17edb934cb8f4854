"""`check --save`: a manifest that states how a dataset was read, for its user to edit."""

import os
import posixpath
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from intarsia.data.dataset import Dataset
from intarsia.data.manifest.description import Description, dataset_files
from intarsia.data.manifest.source import MANIFEST_NAME, Source, manifest_text
from intarsia.data.options import DataOptions
from intarsia.data.painted.overlay import read_all_labels
from intarsia.data.problems import UnreadableDataError, errors_among
from intarsia.errors import FileError
from intarsia.utils.files import write_file

COMMENT_WIDTH = 100
HEADER = "How intarsia reads this dataset. Edit it, and run `intarsia check`. What is left out is recognised."
COMMENTS = {
    "images": "Path patterns. An image and its labels have the same text in the placeholders that both have.",
    "classes": "The classes in order, each with its mask values or colours if it has any.",
    "void": "Mask values, colours or classes that are neither learnt nor scored.",
    "objects": "Whether the masks tell single objects apart.",
}
# Commented out, for the keys that a user is most likely to want next.
EXAMPLES = {
    "void": 'void = [255, "unsure"]',
    "missing": 'missing = "background"  # if an image without labels shows only background',
    "splits": 'splits.val = "val.txt"  # a list file, a folder or a path pattern',
    "pixel_size": 'pixel_size = "0.05mm"',
}


def save_manifest(dataset: Dataset, overwrite: bool) -> Path:
    """Write `intarsia.toml` beside the manifest in force, or else in the dataset's folder, and return its path.

    Args:
        dataset: The dataset.
        overwrite: Whether an existing file may be replaced.
    """
    folder = dataset.manifest.parent if dataset.manifest else dataset.root
    path = folder / MANIFEST_NAME
    if os.path.lexists(path) and not overwrite:
        raise FileError(path, "already exists. Edit it, or pass --overwrite to replace it and lose its comments.")
    sources = dataset.sources
    if not _reads_the_same(dataset, sources):
        # Recognition can set single files aside, which patterns cannot. They are then left to it.
        without_patterns = [replace(sources[0], images=(), labels=())]
        if _reads_the_same(dataset, without_patterns):
            sources = without_patterns
    _write_manifest(path, dataset.root, sources, dataset.classes.names)
    return path


def _reads_the_same(dataset: Dataset, sources: list[Source]) -> bool:
    """Whether these sources give the dataset's files and images without labels, and no further errors."""
    description = Description(dataset.root, dataset_files(dataset.root), dataset.root / MANIFEST_NAME, sources)
    try:
        contents = read_all_labels(description, DataOptions(), known=(), reuse_values=False, pinned=None)
    except UnreadableDataError:
        return False
    return (
        [sample.files for sample in contents.masks.samples] == [sample.files for sample in dataset.samples]
        and contents.unlabelled == dataset.unlabelled
        and len(errors_among(contents.layout.problems)) <= len(errors_among(dataset.problems))
    )


def _write_manifest(path: Path, root: Path, sources: Sequence[Source], class_names: Sequence[str]) -> None:
    """The file may lie in a wrapper folder, while each source's `folder` is relative to the root."""
    wrapper = path.parent.relative_to(root).as_posix()
    folders = [posixpath.relpath(source.folder or ".", wrapper) for source in sources]
    relative = [
        replace(source, folder="" if folder == "." else folder) for source, folder in zip(sources, folders, strict=True)
    ]

    lines = [*_comment(HEADER), ""]
    if not all(source.classes for source in sources):
        lines += _comment(f"The classes, as the dataset itself names them: {', '.join(class_names)}.")
    comments = dict(COMMENTS)
    for line in manifest_text(relative).splitlines():
        key = line.partition(" = ")[0].partition(".")[0]
        lines += _comment(comments.pop(key, ""))
        lines.append(line)

    stated_keys = {key for source in sources for key in source.stated()}
    lines += ["", *(f"# {example}" for key, example in EXAMPLES.items() if key not in stated_keys)]
    write_file(path, "\n".join(lines).rstrip("\n") + "\n")


def _comment(text: str) -> list[str]:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return [f"# {line}" for line in textwrap.wrap(printable, COMMENT_WIDTH)]
