"""What the readers of Label Studio, CVAT and GeoJSON share: from each image's labelled shapes to a layout."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from intarsia.classes import VOID
from intarsia.data.class_tables.entries import Entry
from intarsia.data.formats import coco, folders, labelme, yolo
from intarsia.data.formats.shapes.classes import FOREGROUND, ShapeClasses, listed_classes, number_classes
from intarsia.data.formats.shapes.faults import Faults, Place, report_boxes, unlisted_label
from intarsia.data.formats.shapes.scribbles import settle_undrawn
from intarsia.data.formats.shapes.tool_shapes import LabelledImage, Shape, painted_sample
from intarsia.data.formats.shapes.unannotated import add_images_without_labels
from intarsia.data.manifest.patterns import escape
from intarsia.data.manifest.source import Source, UnclearDataError
from intarsia.data.sample import Problem
from intarsia.data.scan import FileTree, Layout, folder_of
from intarsia.errors import FileError, list_some
from intarsia.utils.parallel import or_error


def read_export(tree: FileTree, format: str, collect: Callable[[ToolExport], None]) -> Layout | None:
    """Read a tool's files, unless the folder has labels of another format.

    Beside those, the tool's file is what they were made from, or no label at all, like the outline of a survey's area.

    Args:
        tree: The folder's files.
        format: The name of the tool's format.
        collect: Adds what the tool's files hold to an export. It may raise FileError.
    """
    has_faulty_rival = False
    for rival in () if tree.forced else (folders, labelme, coco, yolo):
        found = or_error(rival.FORMAT.find)(tree)
        if isinstance(found, Layout) and found.samples:
            return None
        has_faulty_rival |= isinstance(found, Layout)

    export = ToolExport(tree, Layout(format))
    try:
        collect(export)
        export.finish()
    except FileError as error:
        export.layout.problems.append(Problem.of("unreadable", error))
    return None if has_faulty_rival and not export.layout.samples else export.layout


@dataclass
class ToolExport:
    """Collects what a reader finds, and then makes the layout.

    Args:
        tree: The dataset's files.
        layout: Receives the problems, and in the end the samples.
        images: The labelled images by their names.
        listed: The classes that the tool's files list, in order.
        left_out: How many shapes of each kind were left out since they outline no object, as points do not.
    """

    tree: FileTree
    layout: Layout
    images: dict[str, LabelledImage] = field(default_factory=dict)
    listed: list[Entry] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)

    def add(self, image: LabelledImage) -> None:
        """Add an image, and see that it is not labelled twice.

        Args:
            image: The image and its shapes.
        """
        earlier = self.images.setdefault(image.name, image)
        if earlier is image:
            return
        path = self.tree.root / image.file
        if earlier.file == image.file:
            self.layout.error("unpaired", path, f"labels {image.name} twice. Delete one in the tool, and export again.")
            return
        readings = {
            f"To read only {name}": [Source(format=self.layout.format, labels=(escape(name),))]
            for name in (earlier.file, image.file)
        }
        raise UnclearDataError(path, f"labels {image.name}, as {earlier.file} does.", readings)

    def report_lost(self, file: str, references: Sequence[str]) -> None:
        """Record one error for the labels of a file whose images were not found.

        Args:
            file: The file's path within the dataset.
            references: What it calls those images. There may be none.
        """
        if references:
            message = (
                f"labels {len(references)} image(s) that are missing or have a namesake: {list_some(references, 3)}. "
                "Put the images into the dataset's folder, under the names that they had in the tool."
            )
            self.layout.error("unpaired", self.tree.root / file, message)

    def finish(self) -> None:
        """Give the layout its classes, its samples and its unlabelled images."""
        if not self.images and self.layout.problems:
            return
        first_file = self.tree.root / next((image.file for image in self.images.values()), "")
        self._settle_strokes(first_file)
        if self.left_out:
            kinds = ", ".join(f"{kind} ({count})" for kind, count in self.left_out.items())
            self.layout.warn("shapes", first_file, f"has shapes that outline no object, and are left out: {kinds}.")
        if not any(image.shapes for image in self.images.values()):
            raise FileError(first_file, "has no outline or mask on any image. Draw some, and export it again.")

        classes = self._number_classes(first_file)
        splits = self._splits()
        is_brushed = any(shape.is_brushed for _, shape in self._shapes())
        for name, image in sorted(self.images.items()):
            self.layout.samples.append(painted_sample(self.tree, image, splits[name], classes, is_brushed=is_brushed))
        if classes.is_partial and any(shape.stroke for _, shape in self._shapes()):
            self.layout.drop_objects()
        add_images_without_labels(self.layout, self.tree, set(self.images))
        self._report_shapes(classes, splits)

    def _settle_strokes(self, file: Path) -> None:
        """Keep the lines and points if they are scribbles, and the lines if they are the only objects."""
        shapes = [(shape.label, shape.stroke is not None) for _, shape in self._shapes()]
        self.tree = settle_undrawn(self.tree, self.layout, file, shapes)
        if self.tree.source.undrawn == "unknown":
            return
        has_areas = not all(is_stroke for _, is_stroke in shapes)
        unwanted = ("line", "points") if has_areas and self.tree.source.undrawn is None else ("points",)
        for image in self.images.values():
            strokes = [shape for shape in image.shapes if shape.stroke in unwanted]
            self.left_out.update(shape.description.rpartition(" ")[0] for shape in strokes)
            image.shapes[:] = [shape for shape in image.shapes if shape.stroke not in unwanted]

    def _splits(self) -> dict[str, str | None]:
        """Each image's split: its folder's, or else that of its subset or of a file such as `val.json`."""
        image_counts = Counter(image.file for image in self.images.values())
        hints = {}
        for name, image in self.images.items():
            # The name of one image's own file tells nothing, even if that image is `test.png`.
            is_shared = image_counts[image.file] > 1
            hints[name] = image.subset or (posixpath.splitext(image.file)[0] if is_shared else folder_of(image.file))
        splits = self.tree.splits_with(hints.values())
        return {name: splits.split_of(folder_of(name)) or splits.split_of(hint) for name, hint in hints.items()}

    def _has_class(self, shape: Shape) -> bool:
        return not shape.is_box or self.tree.source.boxes not in ("skip", "void")

    def _shapes(self) -> Iterator[tuple[LabelledImage, Shape]]:
        return ((image, shape) for image in self.images.values() for shape in image.shapes)

    def _number_classes(self, file: Path) -> ShapeClasses:
        """The classes that the user lists, or else those that the tool lists, or else one for each label."""
        colours = {shape.label: shape.colour for _, shape in self._shapes() if self._has_class(shape)}
        labels = sorted(label for label in colours if label)
        gathered = [Entry(label, colour=colours[label]) for label in labels]
        table = self.tree.given_table if self.listed else self.tree.table
        if table:
            classes = number_classes(
                self.layout, self.tree, listed_classes(table, labels, self.tree.source), Path(table.source)
            )
        elif self.listed:
            listed_names = {entry.name for entry in self.listed}
            unlisted = [entry for entry in gathered if entry.name not in listed_names]
            classes = number_classes(self.layout, self.tree, [*self.listed, *unlisted], file)
        else:
            classes = number_classes(self.layout, self.tree, gathered or [Entry(FOREGROUND)], None)

        values = {entry.name: VOID for entry in gathered if entry.is_void} | classes.knowing(labels).values
        object_values = {value for value in values.values() if classes.is_object(value)}
        if not labels and len(object_values) > 1:
            raise FileError(file, "does not say which of the listed classes each shape is. List only one class.")
        if not labels and object_values:
            values[""] = object_values.pop()
        return replace(classes, values=values)

    def _report_shapes(self, classes: ShapeClasses, splits: dict[str, str | None]) -> None:
        errors = Faults()
        warnings = Faults()
        boxes = []
        outline_count = 0
        for image, shape in self._shapes():
            is_known = shape.label in classes.values or not self._has_class(shape)
            outline_count += not shape.is_box
            if is_known and not shape.is_box:
                continue
            place = Place(self.tree.root / image.file, f"{shape.description} of {image.name}", splits[image.name])
            if shape.is_box:
                boxes.append(place)
            if not is_known and shape.label:
                errors.add(place, unlisted_label(shape.label, self.tree), kind="stray value")
            elif not is_known:
                warnings.add(place, "has no label, so its pixels are ignored.", kind="shapes")
        errors.report(self.layout)
        warnings.report(self.layout, "warning")
        report_boxes(self.layout, self.tree, boxes, outline_count)
