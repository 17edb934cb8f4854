"""What the formats that store shapes, not mask files, have in common: checking shapes, and painting them.

A reader numbers its classes with `classes.number_classes`, turns one image's shapes into `Region`s of a
`Drawing`, and makes the image's sample with `drawn_sample`.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from intarsia.classes import Array
from intarsia.data.formats.shapes.classes import ShapeClasses
from intarsia.data.sample import Sample
from intarsia.errors import FileError
from intarsia.imaging.masks import NO_DATA, RawMask

# People drag points a little over the border. A shape further out than this share of the image is for another image.
OVERHANG = 0.25
MOST_FAULTS_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Region:
    """The pixels that a shape covers, kept within a box so that many small shapes take little memory.

    Args:
        inside: An (h, w) bool array for the box, which lies within the image.
        top: The box's first row.
        left: The box's first column.
    """

    inside: Array
    top: int = 0
    left: int = 0

    @classmethod
    def cropped(cls, inside: Array, top: int = 0, left: int = 0) -> Region:
        """The region of the non-zero pixels of an array, in the smallest box that holds them.

        Args:
            inside: An (h, w) array for the whole image, or for a part of it.
            top: The image's row at which the array begins.
            left: The image's column at which the array begins.
        """
        is_inside = np.ascontiguousarray(inside, bool)
        x, y, width, height = cv2.boundingRect(is_inside.view(np.uint8))
        return cls(is_inside[y : y + height, x : x + width].copy(), top + y, left + x)

    def paint(self, mask: Array, value: int) -> None:
        """Set the region's pixels.

        Args:
            mask: The (H, W) mask of the whole image.
            value: The value to set.
        """
        height, width = self.inside.shape
        box = mask[self.top : self.top + height, self.left : self.left + width]
        np.copyto(box, mask.dtype.type(value), where=self.inside)


@dataclass(frozen=True, slots=True)
class _Shape:
    region: Region
    value: int
    z_order: int
    object_number: int  # 0 for a shape that is no object


@dataclass
class Drawing:
    """The shapes of one image. They are painted small over large, so that a cup stays visible on its table.

    Args:
        image_shape: The image's height and width.
        classes: The dataset's mask values.
    """

    image_shape: tuple[int, int]
    classes: ShapeClasses
    _shapes: list[_Shape] = field(default_factory=list, init=False)
    _object_numbers: dict[Hashable, int] = field(default_factory=dict, init=False)

    def add(self, region: Region, value: int, *, z_order: int = 0, group: Hashable | None = None) -> None:
        """Add a shape.

        Args:
            region: Its pixels.
            value: Its class's mask value, or VOID.
            z_order: A higher one lies on top, whatever the sizes. Size decides among shapes with the same one.
            group: Shapes of one class and one group are parts of one object. None for an object of its own.
        """
        object_number = 0
        if self.classes.is_object(value):
            identity = len(self._shapes) if group is None else (value, group)
            object_number = self._object_numbers.setdefault(identity, len(self._object_numbers) + 1)
        self._shapes.append(_Shape(region, value, z_order, object_number))

    def class_mask(self, *, see_through: bool = False) -> Array:
        """The (H, W) mask of the classes' values.

        Args:
            see_through: Whether the pixels that no shape covers are `NO_DATA`, whatever the classes say.
        """
        mask = np.full(self.image_shape, np.int16(NO_DATA) if see_through else np.uint8(self.classes.undrawn))
        for shape in self._bottom_to_top():
            shape.region.paint(mask, shape.value)
        return mask

    def object_mask(self) -> Array:
        """The (H, W) mask that numbers the objects from 1 in the order in which they were added, with 0 elsewhere."""
        mask = np.zeros(self.image_shape, np.int32)
        for shape in self._bottom_to_top():
            shape.region.paint(mask, shape.object_number)
        return mask

    def _bottom_to_top(self) -> list[_Shape]:
        return sorted(self._shapes, key=lambda shape: (shape.z_order, -np.count_nonzero(shape.region.inside)))


def drawn_sample(
    name: str,
    image: Path,
    annotation: Path,
    split: str | None,
    read: Callable[[], Drawing],
    *,
    is_brushed: bool = False,
) -> Sample:
    """A sample whose class mask and object mask are painted from shapes when they are asked for.

    Args:
        name: The image's POSIX path within the dataset.
        image: The image's file.
        annotation: The file that holds the shapes.
        split: The image's split, if it has one.
        read: Reads the image's shapes. It raises FileError if they are faulty.
        is_brushed: Whether the shapes were painted and not outlined, so that they may be scribbles.
    """

    def draw() -> RawMask:
        drawing = read()
        see_through = (lambda: RawMask(drawing.class_mask(see_through=True))) if is_brushed else None
        return RawMask(drawing.class_mask(), see_through=see_through)

    return Sample(
        name=name,
        image=image,
        annotation=annotation,
        split=split,
        draw=draw,
        draw_objects=lambda: read().object_mask(),
    )


@contextmanager
def blaming(file: Path, part: str) -> Iterator[None]:
    """Turn whatever a malformed document raises in the block into a FileError.

    Args:
        file: The document's file.
        part: What the block reads, such as `shape 3`. It begins the message.
    """
    try:
        yield
    except KeyError as error:
        raise FileError(file, f"{part} lacks {error}. Repair it or export it again.") from None
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError) as error:
        raise FileError(file, f"{part} is invalid: {error}. Repair it or export it again.") from None


def draw_each(file: Path, shapes: Iterable[tuple[str, Any]], draw: Callable[[Any], None]) -> None:
    """Draw every shape of a file, and report the faulty ones together in one FileError.

    Args:
        file: The file that holds the shapes.
        shapes: What a message calls each shape, and the shape as it is stored.
        draw: Draws one shape. It raises ValueError or the like if the shape is malformed.
    """
    faults = []
    for description, shape in shapes:
        try:
            with blaming(file, description):
                draw(shape)
        except FileError as error:
            faults.append(error.cause)
    if not faults:
        return
    message = " ".join(faults[:MOST_FAULTS_SHOWN])
    if len(faults) > MOST_FAULTS_SHOWN:
        message += f" {len(faults) - MOST_FAULTS_SHOWN} more are faulty."
    raise FileError(file, message)


def checked_points(points: Any, image_shape: tuple[int, int], *, fewest: int, kind: str = "polygon") -> Array:
    """A shape's points as an (N, 2) array of x and y. Raises ValueError unless they are on or near the image.

    Args:
        points: The coordinates in pixels, in pairs or in one flat list.
        image_shape: The image's height and width.
        fewest: How many points the shape needs.
        kind: What a message calls the shape.
    """
    coordinates = np.array(points, np.float64).reshape(-1)
    if coordinates.size % 2:
        raise ValueError(f"the {kind} has an odd number of coordinates")
    xy = coordinates.reshape(-1, 2)
    if len(xy) < fewest:
        raise ValueError(f"the {kind} has {len(xy)} point(s), fewer than {fewest}")
    if not np.isfinite(xy).all():
        raise ValueError(f"the {kind} has coordinates that are not finite")

    height, width = image_shape
    size = np.array([width, height])
    distance_from_centre = np.abs(xy - size / 2)
    furthest_allowed = (0.5 + OVERHANG) * size + 1  # with a pixel to spare, which matters in a tiny image
    reaches_too_far = (distance_from_centre > furthest_allowed).any()
    misses_the_image = (xy.min(axis=0) > size).any() or (xy.max(axis=0) < 0).any()
    if reaches_too_far or misses_the_image:
        raise ValueError(f"the {kind} has coordinates outside the {width}×{height} image")
    return xy
