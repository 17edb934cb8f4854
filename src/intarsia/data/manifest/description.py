"""From what a user gives as DATA to the dataset's folder, its files and its sources, with mistakes refused."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from intarsia.data.formats import FORMATS
from intarsia.data.manifest.source import MANIFEST_NAME, Source, read_manifest
from intarsia.data.predicted_files import without_predictions
from intarsia.data.scan import FileTree, file_name_of, folder_of
from intarsia.errors import FileError, IntarsiaError, list_some, unknown
from intarsia.imaging.masks import is_mask_name
from intarsia.utils.files import PathLike, list_files

ABSOLUTE_PATH = re.compile(r"[/~]|[A-Za-z]:/")


@dataclass(frozen=True)
class Description:
    """A dataset before any of it is recognised.

    Args:
        root: The dataset's folder.
        files: The name of every file in it, sorted.
        manifest: The manifest in force, if there is one.
        sources: Its sources, with each `folder` relative to `root`. Without a manifest, one that states nothing.
    """

    root: Path
    files: list[str]
    manifest: Path | None
    sources: list[Source]

    def tree_of(self, source: Source) -> FileTree:
        """All of the files in a source's folder.

        Args:
            source: One of `sources`.
        """
        return FileTree(self.root, self.files).subtree(source.folder)

    def groups(self) -> list[list[Source]]:
        """The sources, with those together that differ only in which files they name. Their masks mean the same."""
        groups: dict[object, list[Source]] = defaultdict(list)
        for position, source in enumerate(self.sources):
            if self.names_mask_files(source):
                meaning = replace(source, images=(), labels=(), split=None, missing=None, format=None)
                has_class_layers = any("{class}" in pattern for pattern in source.labels)
                groups[repr(meaning), has_class_layers].append(source)
            else:
                groups[position].append(source)
        return list(groups.values())

    def names_mask_files(self, source: Source) -> bool:
        """Whether the source's patterns say it all, so that no format has to be recognised.

        Args:
            source: One of `sources`.
        """
        if source.format not in (None, "folders"):
            return False
        if not source.labels:  # beside other sources, one may be only images, such as those of good parts
            return len(self.sources) > 1 and bool(source.images) and source.missing is not None
        tree = self.tree_of(source)
        labels = tree.matching(source.labels)
        documents = [name for name in labels if not is_mask_name(name)]
        if not documents:
            return True
        masks = set(labels).difference(documents, tree.matching(source.images))
        return len(masks) > len(documents)


def root_of(data: PathLike) -> Path:
    """The folder of a dataset.

    Args:
        data: That folder, or a manifest in it.
    """
    path = Path(data)
    return path.parent if path.suffix.lower() == ".toml" and not path.is_dir() else path


def dataset_files(root: Path) -> list[str]:
    """The sorted names of a dataset's files, without earlier predictions.

    Args:
        root: The dataset's folder.
    """
    if not root.is_dir():
        raise FileError(root, "is not a folder. Give the folder that holds the images and their labels.")
    files = without_predictions(root, list_files(root))
    if not files:
        raise FileError(root, "is empty. Give the folder that holds the images and their labels.")
    return files


def describe(data: PathLike) -> Description:
    """List a dataset's files, and read its manifest if it has one.

    Args:
        data: The dataset's folder, or a manifest of any name in that folder.
    """
    root = root_of(data)
    files = dataset_files(root)
    manifest = _find_manifest(root, files) if root == Path(data) else Path(data)
    if manifest is None:
        return Description(root, files, manifest=None, sources=[Source()])
    wrapper = manifest.parent.relative_to(root).as_posix()
    tree = FileTree(root, files)
    sources = []
    for source in read_manifest(manifest):
        _require_inside(manifest, source)
        sources += [replace(source, folder=name) for name in tree.folders_matching(wrapper, source.folder)]

    description = Description(root, files, manifest, sources)
    for source in sources:
        _require_matches(description, manifest, source)
    return description


def _find_manifest(root: Path, files: list[str]) -> Path | None:
    """The outermost manifest above all of the images. One that covers only some must not be passed over in silence."""
    manifests = [name for name in files if name.endswith(MANIFEST_NAME) and file_name_of(name) == MANIFEST_NAME]
    if not manifests:
        return None
    outer_folders = FileTree(root, files).outer_folders
    covering = [name for name in manifests if folder_of(name) in outer_folders]
    if covering:
        return root / min(covering, key=len)
    raise FileError(
        root,
        f"holds {list_some(manifests, 3)}, for only a part of its images. Give the folder of one dataset, or join "
        f"them in an {MANIFEST_NAME} here, with a [[sources]] table for each.",
    )


def _paths_of(source: Source) -> list[tuple[str, str]]:
    """Each path or pattern that a source states, with its key."""
    paths = [("images", text) for text in source.images]
    paths += [("labels", text) for text in source.labels]
    paths += [(f"splits.{split}", text) for split, texts in source.splits.items() for text in texts]
    return paths


def _require_inside(manifest: Path, source: Source) -> None:
    for key, text in [("folder", source.folder), *_paths_of(source)]:
        path = text.replace("\\", "/")
        if ABSOLUTE_PATH.match(path) or ".." in path.split("/"):
            raise FileError(
                manifest,
                f"has '{text}' in `{key}`, but paths must be relative to its folder and stay inside it. "
                "Move the manifest to a folder that holds everything, or put a link to the files beside it.",
            )


def _require_matches(description: Description, manifest: Path, source: Source) -> None:
    if source.format is not None and source.format not in FORMATS:
        raise FileError(manifest, f"has a mistake. {unknown('format', source.format, FORMATS)}")
    tree = description.tree_of(source)
    if not tree.files:
        raise FileError(manifest, f"names the folder '{source.folder}', which holds no files. Correct `folder`.")

    for key, text in _paths_of(source):
        candidates = tree.images if key == "images" else tree.files
        try:
            (pattern,) = tree.patterns([text])
        except IntarsiaError as error:
            raise FileError(manifest, f"has a mistake in `{key}`. {error}") from None
        if not any(pattern.fits(name) for name in candidates):
            one_of_each_folder = {folder_of(name): name for name in reversed(tree.files) if name != manifest.name}
            raise FileError(
                manifest,
                f"has '{text}' in `{key}`, which matches no {'image' if key == 'images' else 'file'} in {tree.root}. "
                f"Write it for paths such as {list_some(sorted(one_of_each_folder.values()), 4)}.",
            )
