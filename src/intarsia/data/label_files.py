"""Telling a dataset's labels from photos, so that `predict` neither reads nor spoils them."""

import os
import posixpath
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from intarsia.data.formats import FORMATS, camvid, folders
from intarsia.data.formats.mask_files.pattern_pairs import match_files, pair_by_patterns
from intarsia.data.formats.mask_files.pixels import looks_like_mask
from intarsia.data.formats.pairing import in_mask_folders
from intarsia.data.manifest.source import MANIFEST_NAME, Source, read_manifest
from intarsia.data.naming import IMAGE_WORDS, MASK_WORDS, label_folders_around, mark_of, words
from intarsia.data.reading.stacks import stack_name
from intarsia.data.sample import Sample
from intarsia.data.scan import FileTree
from intarsia.errors import FileError
from intarsia.imaging.read import is_image_name
from intarsia.utils.files import list_files
from intarsia.utils.parallel import thread_map

CITYSCAPES_IMAGES_FOLDER = "leftImg8bit"


def find_masks(root: Path, names: Sequence[str]) -> set[str]:
    """The label images in a folder: those that a manifest names, and those that look like labels.

    Args:
        root: The folder.
        names: Its files, as relative POSIX paths.
    """
    tree = _images_among(root, names)
    stated_images, stated_masks = _files_of_manifests(tree)
    return stated_masks | (_recognised_masks(tree) - stated_images)


def _images_among(root: Path, names: Iterable[str]) -> FileTree:
    return FileTree(root, sorted(name for name in names if is_image_name(name)))


def _files_of_manifests(tree: FileTree) -> tuple[set[str], set[str]]:
    """The images and the masks that any manifest in the tree names."""
    images: set[str] = set()
    masks: set[str] = set()
    for home in {"", *tree.folders}:
        manifest = tree.root / home / MANIFEST_NAME
        for source in read_manifest(manifest) if manifest.is_file() else ():
            for folder in tree.folders_matching(home, source.folder):
                own_images, own_masks = _stated_files(tree.subtree(folder), source)
                images.update(posixpath.join(folder, name) for name in own_images)
                masks.update(posixpath.join(folder, name) for name in own_masks)
    return images, masks


def _stated_files(tree: FileTree, source: Source) -> tuple[set[str], set[str]]:
    """The images and the masks that a source's patterns name in its own folder."""
    labels = match_files(tree.files, tree.patterns(source.labels))
    images = match_files(tree.files, tree.patterns(source.images))
    photos = set(pair_by_patterns(tree.root, images, labels, source.classes).images)
    return photos, set(labels) - photos


def _recognised_masks(tree: FileTree) -> set[str]:
    """Both their names and their pixels must say that files are masks, since photos can have any name."""
    root = tree.root
    samples = _samples_in_any_format(tree)
    if not samples:
        return set()
    photos = {stack_name(sample) for sample in samples}
    paired_masks = {file.relative_to(root).as_posix() for sample in samples for file in sample.files[1:]}
    candidates = sorted((paired_masks | in_mask_folders(tree)) - photos)
    verdicts = thread_map(looks_like_mask, (root / name for name in candidates))
    return {name for name, is_mask in zip(candidates, verdicts, strict=True) if is_mask}


def require_no_labels(out: Path, inputs: Iterable[Path], is_result: Callable[[str], bool]) -> None:
    """Refuse an --out where predictions would be read as labels: a dataset's root, or one of its label folders.

    Args:
        out: The folder for the results.
        inputs: The folders that are predicted on.
        is_result: Whether a path relative to `out` is an earlier result, and so no label of the user's.
    """
    out = out.resolve()
    inputs = [path.resolve() for path in inputs]
    label_folders = label_folders_around(out)
    possible_roots = dict.fromkeys([out, *(folder.parent for folder in label_folders)])

    for root in possible_roots:
        tree = FileTree(root, _likely_dataset_files(root, inputs))
        for sample in _samples_in_any_format(tree):
            label = sample.annotation
            if label.is_relative_to(out) and is_result(label.relative_to(out).as_posix()):
                continue
            if root == out:
                is_at_risk = _is_dataset_root(out, sample)
            else:
                is_at_risk = any(_is_label_folder(folder, sample) for folder in label_folders)
            if is_at_risk and (not is_image_name(label.name) or looks_like_mask(label)):
                raise _within_dataset(out, label)
    stated_label = _stated_label_at_risk(out)
    if stated_label:
        raise _within_dataset(out, stated_label)


def _within_dataset(out: Path, label: Path) -> FileError:
    return FileError(
        out,
        f"belongs to a dataset, with labels such as {label}, and predictions there would be read as labels. "
        "Choose an --out outside the dataset.",
    )


def _stated_label_at_risk(out: Path) -> Path | None:
    """A mask that a manifest names, if `out` is the manifest's own folder or one of its folders for masks."""
    root = next((folder for folder in (out, *out.parents) if os.path.isfile(folder / MANIFEST_NAME)), None)
    if root is None or not out.is_dir():
        return None
    images, masks = _files_of_manifests(_images_among(root, list_files(root)))
    prefix = "" if root == out else f"{out.relative_to(root).as_posix()}/"
    if prefix and any(name.startswith(prefix) for name in images):
        return None
    return next((root / name for name in sorted(masks) if name.startswith(prefix)), None)


def _common_folder(sample: Sample) -> Path:
    """The innermost folder that holds both the image and its labels."""
    return Path(os.path.commonpath([sample.image.parent, sample.annotation.parent]))


def _is_dataset_root(folder: Path, sample: Sample) -> bool:
    """Whether the sample's two files meet in the folder itself or in one of its splits, not in a nested dataset."""
    common = _common_folder(sample)
    if common == folder:
        return True
    subfolder = common.relative_to(folder).parts[0]
    return mark_of(subfolder) is not None


def _is_label_folder(folder: Path, sample: Sample) -> bool:
    """Whether the folder holds the sample's labels but not its image."""
    return sample.annotation.is_relative_to(folder) and not _common_folder(sample).is_relative_to(folder)


def _likely_dataset_files(root: Path, inputs: Sequence[Path]) -> list[str]:
    """A folder's files, and those of its likely sub-folders. It may be a home folder, too large to list whole."""
    if not _is_readable_folder(root):
        return []
    names = []
    for entry in root.iterdir():
        if entry.name.startswith("."):
            continue
        if entry.is_file():
            names.append(entry.name)
        elif _is_readable_folder(entry):
            holds_an_input = any(path.is_relative_to(entry) for path in inputs)
            if holds_an_input or _is_named_like_dataset_part(entry.name):
                names += [posixpath.join(entry.name, name) for name in list_files(entry)]
    return sorted(names)


def _is_readable_folder(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.is_dir()


def _is_named_like_dataset_part(folder_name: str) -> bool:
    """Whether the name speaks of images, masks or a split."""
    if (MASK_WORDS | IMAGE_WORDS).intersection(words(folder_name)):
        return True
    return mark_of(folder_name) is not None or folder_name == CITYSCAPES_IMAGES_FOLDER


def _samples_in_any_format(tree: FileTree) -> list[Sample]:
    """The labelled images under every format that fits."""
    samples: list[Sample] = []
    for format in FORMATS.values():
        if format is camvid.FORMAT:  # it would repeat the search of `folders`, and find the same samples
            continue
        try:
            layout = format.find(tree)
        except FileError:
            if format is folders.FORMAT:  # masks that can be read in several ways are masks all the same
                pairs = folders.paired_files(tree)
                samples += [Sample(image, tree.root / image, tree.root / mask) for mask, image in pairs.items()]
            continue
        if layout:
            samples += layout.samples
    return samples
