"""Each image's labels as the page shows them, and the saving of what is painted."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from intarsia.classes import VOID, Array
from intarsia.data.painted.folder import PaintedFolder, read_painted_mask
from intarsia.errors import FileError
from intarsia.imaging.write import png_bytes
from intarsia.labelling.class_list import ClassList
from intarsia.labelling.edits import apply_edits
from intarsia.labelling.images import Images
from intarsia.utils.files import read_bytes, write_file

UNPAINTED = "unpainted"  # the revision of an image that has no painted mask


@dataclass(frozen=True)
class Labels:
    """An image's labels at one moment.

    Args:
        mask: (H, W) class values, with VOID where there is no label.
        revision: A word that changes whenever they do.
        warning: Why the labels that the image came with are not shown, if they are not.
    """

    mask: Array
    revision: str
    warning: str = ""


class Masks:
    """An image's painted mask if it has one, and otherwise the labels that it came with, whose files never change.

    Args:
        folder: Where painted masks are stored.
        images: The images.
        classes: The classes.

    Attributes:
        painted: The names of the images that have a painted mask.
    """

    def __init__(self, folder: PaintedFolder, images: Images, classes: ClassList) -> None:
        self._folder = folder
        self._images = images
        self._classes = classes
        self._own_mask = lru_cache(2)(images.own_mask)
        self.painted = set(folder.mask_files()).intersection(images.names)

    def has_labels(self, name: str) -> bool:
        """Whether an image came with labels, or was painted on."""
        return name in self.painted or self._images.has_own_labels(name)

    def revision(self, name: str) -> str:
        """The `revision` that `read` would give, without decoding anything."""
        return _revision_of(self._content(name))

    def read(self, name: str) -> Labels:
        """An image's labels."""
        content = self._content(name)
        if content is None:
            return self._unpainted(name)
        file = self._file(name)
        mask = read_painted_mask(file, content, len(self._classes.entries()))
        if mask.shape != self._images.shape(name):
            raise FileError(file, "was painted on an image of another size. Restore that image, or remove this file.")
        return Labels(mask, _revision_of(content))

    def edit(self, name: str, edits: bytes) -> tuple[str, Labels]:
        """Apply edits, and save the result before returning.

        Args:
            name: The image's name.
            edits: What the page sent.

        Returns:
            The revision that they were applied to, and the labels now.
        """
        file = self._file(name)
        with self._folder.lock():
            classes = self._classes.classes()
            earlier = self.read(name)
            mask = apply_edits(earlier.mask, edits, len(classes))
            if np.array_equal(mask, self._unpainted(name).mask):  # all was undone, so the image is as it came
                file.unlink(missing_ok=True)
                self.painted.discard(name)
                return earlier.revision, Labels(mask, UNPAINTED)
            self._classes.store(mask)
            content = png_bytes(mask, classes.palette())
            write_file(file, content, durable=True)
            self.painted.add(name)
        return earlier.revision, Labels(mask, _revision_of(content))

    def _unpainted(self, name: str) -> Labels:
        blank = np.full(self._images.shape(name), VOID, np.uint8)
        try:
            own = self._own_mask(name)
        except FileError as error:  # painting is a way to mend that
            return Labels(blank, UNPAINTED, warning=str(error))
        return Labels(blank if own is None else cv2.LUT(own, self._classes.own_lookup()), UNPAINTED)

    def _content(self, name: str) -> bytes | None:
        file = self._file(name)
        return read_bytes(file) if file.exists() else None

    def _file(self, name: str) -> Path:
        file = self._folder.mask_file(name)
        if not file.resolve().is_relative_to(self._folder.path.resolve()):
            raise FileError(file, f"would lie outside {self._folder.path}, so {name} cannot be labelled.")
        return file


def _revision_of(content: bytes | None) -> str:
    return UNPAINTED if content is None else hashlib.blake2b(content, digest_size=8).hexdigest()
