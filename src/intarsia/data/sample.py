"""The records that reading a dataset produces: an image with or without labels, and a problem with a file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from intarsia.classes import Array
from intarsia.data.labels.mapping import LabelMapping
from intarsia.data.naming import ROLES
from intarsia.errors import FileError
from intarsia.imaging.masks import RawMask, read_raw_mask
from intarsia.imaging.raster import Raster
from intarsia.imaging.read import image_shape, read_no_data, read_raster

SPLITS = ("train", "val", "test")
# Each way to spell a split, such as `validation` for `val`.
SPLIT_WORDS = {word: role for word, role in ROLES.items() if role in SPLITS}


@dataclass(frozen=True, slots=True)
class Sample:
    """One image and its labels. It holds no pixels, and reads them when asked.

    Args:
        name: The image's POSIX path within the dataset. Page 3 of the stack `a.tif` is `a_3.tif`.
        image: The file that holds the image.
        annotation: The file that holds the labels: a mask, or a document of shapes.
        split: `train`, `val` or `test`, or None if the image is in no split.
        draw: Rasterises the annotation, where it is shapes and not a mask file.
        embedded: Returns the encoded image, where it is stored inside the annotation.
        given_split: The split according to the dataset's own folders and lists, whatever `splits/` says.
        is_listed: Whether a list in `splits/` names the image.
        page: Which page of a stack the image and the mask are, from 0. None for a single image.
        draw_objects: Returns an (H, W) integer array with a number from 1 for each object, and 0 elsewhere. None where
            the labels do not tell objects apart.
        further_labels: The other files that the mask is painted from, where there is one for each class or object.
        is_blank: Whether it has no label file, and counts as all background.
        has_own_mask: Whether it is a page with a mask file to itself, so that `page` is only that of the image.
        is_painted: Whether its labels were saved by `intarsia label`.
        mapping: What its mask's values mean, where painted labels have made that differ from the dataset's mapping.
    """

    name: str
    image: Path
    annotation: Path
    split: str | None = None
    draw: Callable[[], RawMask] | None = None
    embedded: Callable[[], bytes] | None = None
    given_split: str | None = None
    is_listed: bool = False
    page: int | None = None
    draw_objects: Callable[[], Array] | None = None
    further_labels: tuple[Path, ...] = ()
    is_blank: bool = False
    has_own_mask: bool = False
    is_painted: bool = False
    mapping: LabelMapping | None = field(default=None, compare=False)

    @classmethod
    def blank(cls, name: str, image: Path, split: str | None) -> Sample:
        """An image without a label file that shows only background. Its mask is made once the classes are settled.

        Args:
            name: The image's POSIX path within the dataset.
            image: Its file.
            split: Its split, if it has one.
        """
        return cls(name=name, image=image, annotation=image, split=split, is_blank=True)

    @property
    def files(self) -> tuple[Path, ...]:
        """Every file that the image and its labels are read from."""
        return (self.image, self.annotation, *self.further_labels)

    def image_content(self) -> bytes | None:
        """The encoded image if it is embedded in the annotation, or None if it has a file of its own."""
        return self.embedded() if self.embedded else None

    def image_shape(self) -> tuple[int, int]:
        """The upright image's height and width, from its header."""
        return image_shape(self.image, self.image_content(), self.page)

    def read_image(self) -> Array:
        """The image's pixels."""
        return self.read_raster().pixels

    def read_raster(self) -> Raster:
        """The image's pixels, together with where it has no data."""
        return read_raster(self.image, self.image_content(), self.page)

    def read_no_data(self) -> Array | None:
        """Where the image has no data, as (H, W) booleans, or None if it has data everywhere."""
        return None if self.embedded else read_no_data(self.image, self.page)

    def read_raw_mask(self) -> RawMask:
        """The mask's values as they are stored or drawn, before they are mapped to class indices."""
        if self.draw:
            return self.draw()
        return read_raw_mask(self.annotation, page=None if self.has_own_mask else self.page)


@dataclass(frozen=True, slots=True)
class UnlabelledImage:
    """An image of a dataset that has no labels.

    Args:
        name: Its POSIX path within the dataset.
        image: Its file.
        split: The split that its folder or a list puts it in, if any. A model must not learn from a held-out one.
        page: Which page of a stack it is, from 0. None for a single image.
    """

    name: str
    image: Path
    split: str | None = None
    page: int | None = None

    def read_image(self) -> Array:
        """The image's pixels."""
        return read_raster(self.image, page=self.page).pixels


@dataclass(frozen=True)
class Problem:
    """Something that is wrong with a file of a dataset.

    Args:
        kind: The category that `check` lists it under, such as `unpaired` or `unreadable`.
        file: The file or folder at fault.
        message: The cause and the remedy, worded to follow the file's name.
        severity: An error stops the commands that use the file's split. A warning does not.
        split: The split that is affected, or None for all of them.
    """

    kind: str
    file: str
    message: str
    severity: Literal["error", "warning"] = "error"
    split: str | None = None

    def __str__(self) -> str:
        return f"{self.file}: {self.message}"

    @classmethod
    def of(cls, kind: str, error: FileError, split: str | None = None) -> Problem:
        """Record an exception as an error, so that the other files can still be checked.

        Args:
            kind: The problem's category.
            error: The exception, which names the file and the cause.
            split: The split that is affected, or None for all of them.
        """
        return cls(kind=kind, file=str(error.file), message=error.cause, split=split)
