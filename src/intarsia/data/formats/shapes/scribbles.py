"""Lines and points among a dataset's shapes: scribbles inside larger things, or the objects themselves."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from intarsia.classes import Array, is_background, name_key
from intarsia.data.class_tables.entries import Entry
from intarsia.data.formats.shapes.rasterise import Region
from intarsia.data.labels.partial import UNDRAWN_READINGS
from intarsia.data.manifest.source import UnclearDataError
from intarsia.data.sample import Problem
from intarsia.data.scan import FileTree, Layout
from intarsia.errors import list_some

# An object's, as labelme draws it.
LINE_WIDTH = 10
POINT_RADIUS = 5
# A scribble is narrow, so that it stays within what it was drawn on.
NARROWEST_SCRIBBLE = 3
SCRIBBLE_SHARE = 1 / 400  # of the image's longer side

Point = tuple[float, float]


def settle_undrawn(tree: FileTree, layout: Layout, file: Path, shapes: Iterable[tuple[str, bool]]) -> FileTree:
    """The tree, with `undrawn = "unknown"` if the shapes are plainly scribbles. If they may be, the layout asks.

    Args:
        tree: The dataset's files, and what its manifest states.
        layout: Receives the question.
        file: The file or folder that the question names.
        shapes: Each shape's label, and whether it is a line or points.
    """
    if tree.source.undrawn:
        return tree
    ignored = {name_key(str(word)) for word in tree.source.void}
    counts = {
        (label, is_stroke): count
        for (label, is_stroke), count in Counter(shapes).items()
        if label and not Entry(label).is_void and name_key(label) not in ignored
    }
    stroke_labels = sorted(label for label, is_stroke in counts if is_stroke)
    stroke_count = sum(counts[label, True] for label in stroke_labels)
    are_mostly_strokes = 2 * stroke_count >= sum(counts.values())
    objects = [label for label in stroke_labels if not is_background(label)]
    has_background_stroke = len(objects) < len(stroke_labels)

    # Among outlines, a line of background may only part two objects.
    if has_background_stroke and objects and are_mostly_strokes:
        return replace(tree, source=replace(tree.source, undrawn="unknown"))
    if (has_background_stroke and (objects or are_mostly_strokes)) or (len(objects) > 1 and are_mostly_strokes):
        cause = f"has lines or points with the labels {list_some(stroke_labels)}."
        layout.problems.append(Problem.of("scribbles", UnclearDataError(file, cause, UNDRAWN_READINGS)))
    return tree


@dataclass(frozen=True, slots=True)
class Pen:
    """How lines and points are drawn.

    Args:
        width: The width of a line.
        radius: The radius of a point.
    """

    width: int
    radius: int

    @classmethod
    def for_image(cls, image_shape: tuple[int, int], *, scribbles: bool) -> Pen:
        """The pen for one image.

        Args:
            image_shape: The image's height and width.
            scribbles: Whether the strokes are scribbles, and not objects.
        """
        if not scribbles:
            return cls(LINE_WIDTH, POINT_RADIUS)
        width = max(NARROWEST_SCRIBBLE, round(SCRIBBLE_SHARE * max(image_shape)))
        return cls(width, radius=(width + 1) // 2)

    def draw(self, draw: ImageDraw.ImageDraw, points: list[Point], value: int, *, is_line: bool) -> None:
        """Draw a line through some points, or a disc at each.

        Args:
            draw: What to draw on.
            points: Their x and y.
            value: The value to draw.
            is_line: Whether the points are joined.
        """
        if is_line and len(points) > 1:
            draw.line(points, fill=value, width=self.width)
            return
        for centre in points:
            draw_disc(draw, centre, self.radius, value)

    def region(self, xy: Array, image_shape: tuple[int, int], *, is_line: bool) -> Region:
        """The pixels of a line or of points.

        Args:
            xy: (N, 2) finite x and y.
            image_shape: The image's height and width.
            is_line: Whether the points are joined.
        """
        size = image_shape[::-1]
        corner = np.clip(np.floor(xy.min(axis=0)) - self.width, 0, size).astype(int)
        far_corner = np.clip(np.ceil(xy.max(axis=0)) + self.width, 0, size).astype(int)
        width, height = (far_corner - corner).tolist()
        if not width or not height:
            return Region(np.zeros((0, 0), bool))
        canvas = Image.new("L", (width, height))
        self.draw(ImageDraw.Draw(canvas), [(x, y) for x, y in (xy - corner).tolist()], 1, is_line=is_line)
        return Region(np.asarray(canvas) > 0, top=int(corner[1]), left=int(corner[0]))


def draw_disc(draw: ImageDraw.ImageDraw, centre: Point, radius: float, value: int) -> None:
    """Draw a filled circle as labelme does.

    Args:
        draw: What to draw on.
        centre: The x and y of its centre.
        radius: Its radius.
        value: The value to draw.
    """
    x, y = centre
    draw.ellipse([x - radius, y - radius, x + radius, y + radius], fill=value, outline=value)
