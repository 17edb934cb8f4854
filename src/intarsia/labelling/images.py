"""The images that can be labelled, and the labels that they came with."""

import os
import threading
from functools import lru_cache
from pathlib import Path

from intarsia.classes import Array
from intarsia.data.dataset import Dataset, dataset_of
from intarsia.data.manifest.description import Description, describe, root_of
from intarsia.data.manifest.source import Source
from intarsia.data.options import DataOptions
from intarsia.data.painted.bare import read_own_labels
from intarsia.data.painted.folder import find_painted
from intarsia.data.painted.overlay import for_own_labels, lay_over
from intarsia.data.sample import Sample, UnlabelledImage
from intarsia.data.scan import FileTree
from intarsia.data.splits.membership import HELD_OUT
from intarsia.errors import FileError, IntarsiaError
from intarsia.imaging.read import image_shape, is_image_name, read_image
from intarsia.utils.files import PathLike, list_files, write_file

MOST_PIXELS = 64_000_000  # the page holds several bytes for each
IMAGES_KEPT = 3  # decoded: the open one and its neighbours


def open_without_painted(data: PathLike, options: DataOptions) -> Dataset:
    """A dataset as it would be without the page's own labels. It may have no labels, and even no images.

    Args:
        data: A folder or its manifest.
        options: How to read it.
    """
    root = root_of(data)
    is_empty = root.is_dir() and not list_files(root)
    description = Description(root, [], manifest=None, sources=[Source()]) if is_empty else describe(data)
    tree = FileTree(root, description.files)
    folders = find_painted(tree)
    contents = read_own_labels(description, for_own_labels(options, folders))
    for folder in folders:
        if folder.home:  # a sub-folder was labelled by itself
            contents = lay_over(contents, folder, tree)
    return dataset_of(contents, root, description.manifest)


class Images:
    """A dataset's images. The page asks for one by its number, so no request can name a path.

    Args:
        dataset: What `open_without_painted` gives.

    Attributes:
        names: Each image's name. Its place in this list is its number.
        read: Gives an image's pixels by its name, and keeps the latest few.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._images: dict[str, Sample | UnlabelledImage] = {image.name: image for image in dataset.unlabelled}
        self._images |= {sample.name: sample for sample in dataset.samples}
        self._adding = threading.Lock()
        self.names = sorted(self._images)
        self.read = lru_cache(IMAGES_KEPT)(self.read_once)

    @property
    def can_add(self) -> bool:
        """Whether a new file is sure to be read as an image without labels. A format or a manifest may not."""
        return not self.dataset.samples and self.dataset.manifest is None

    def split(self, name: str) -> str | None:
        """The split that an image is in, if any."""
        return self._images[name].split

    def is_held_out(self, name: str) -> bool:
        """Whether an image is kept for validation or testing."""
        return self.split(name) in HELD_OUT

    def has_own_labels(self, name: str) -> bool:
        """Whether an image came with labels."""
        return isinstance(self._images[name], Sample)

    def shape(self, name: str) -> tuple[int, int]:
        """An image's upright height and width. One that is too large for the page is refused."""
        image = self._images[name]
        height, width = image.image_shape() if isinstance(image, Sample) else image_shape(image.image, page=image.page)
        _require_small_enough(image.image, height, width)
        return height, width

    def read_once(self, name: str) -> Array:
        """An image's pixels, which are not kept."""
        self.shape(name)
        return self._images[name].read_image()

    def own_mask(self, name: str) -> Array | None:
        """The mask that an image came with, in the dataset's class indices, or None."""
        image = self._images[name]
        return self.dataset.read_mask(image, self.shape(name)) if isinstance(image, Sample) else None

    def add(self, file_name: str, content: bytes) -> None:
        """Put a new image into the dataset's folder.

        Args:
            file_name: Its name, without a folder.
            content: The bytes of its file.
        """
        if not self.can_add:
            raise IntarsiaError("This dataset has a layout of its own. Copy new images into it, and start again.")
        is_plain = file_name.isprintable() and not set(file_name) & set("/\\:") and not file_name.startswith(".")
        if not is_plain or not is_image_name(file_name):
            raise FileError(file_name, "is not the name of an image file, such as photo.jpg.")
        _require_small_enough(file_name, *image_shape(file_name, content))
        read_image(Path(file_name), content)  # refuses what cannot be decoded
        path = self.dataset.root / file_name
        with self._adding:
            if os.path.lexists(path):
                raise FileError(file_name, "is in the folder already. Rename it to add it.")
            write_file(path, content)
            self._images[file_name] = UnlabelledImage(file_name, path)
            self.names.append(file_name)


def _require_small_enough(file: Path | str, height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        cause = f"has {width}×{height} pixels, and the page takes {MOST_PIXELS:,}. Cut it into smaller images."
        raise FileError(file, cause)
