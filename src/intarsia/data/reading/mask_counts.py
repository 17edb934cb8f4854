"""One pass over a dataset's masks: which values do they hold, and how many pixels has each class?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from intarsia.classes import VOID, Array
from intarsia.data.class_tables.entries import GENERATED_NAME, Entry
from intarsia.data.class_tables.file_names import WORKBOOK_NAME, WORKBOOK_SUFFIXES, is_named
from intarsia.data.labels.build import build_mapping
from intarsia.data.labels.census import Census
from intarsia.data.labels.infer import infer_mapping
from intarsia.data.labels.mapping import LabelMapping
from intarsia.data.labels.partial import UNPAINTED, unlabelled_value
from intarsia.data.manifest.source import MANIFEST_NAME
from intarsia.data.options import Convention
from intarsia.data.sample import Problem, Sample
from intarsia.data.scan import FileTree, Layout
from intarsia.errors import FileError
from intarsia.imaging.masks import NO_DATA, MaskValues, RawMask, class_counts
from intarsia.utils.console import track
from intarsia.utils.parallel import or_error, thread_map

CHUNK = 8  # files that a thread reads in one go


@dataclass(frozen=True)
class MaskCounts:
    """What a dataset's masks hold.

    Args:
        samples: The samples, each of which can give its mask, and its objects if it has any.
        mapping: From their raw values to class indices.
        counts: The pixels of each class in each valid mask, by its sample's name.
        shapes: The height and width of each readable mask, by its sample's name.
    """

    samples: list[Sample]
    mapping: LabelMapping
    counts: dict[str, Array]
    shapes: dict[str, tuple[int, ...]]


def count_masks(tree: FileTree, layout: Layout, void: Sequence[str], known: Sequence[Convention]) -> MaskCounts:
    """Read every mask, settle the classes, and count their pixels.

    Args:
        tree: The dataset's files.
        layout: Its samples. A mask that is unreadable or holds an unknown value is added to its problems.
        void: The words of `--void`.
        known: How some models' training data was read.
    """
    labelled = [sample for sample in layout.samples if not sample.is_blank]
    samples, masks = _read_values(layout, labelled)
    if labelled and not masks:
        raise FileError(tree.root, f"has no readable pair of an image and its labels, read as {layout.format}.")
    census = _census(tree, samples, masks)
    if layout.refine and masks:
        layout.refine(layout, masks)
    unlabelled = _unlabelled_value(census, samples, layout, void, known) if masks else None
    if unlabelled == UNPAINTED:
        layout.drop_objects()
        layout.samples = [sample if sample.is_blank else _seen_through(sample) for sample in layout.samples]
        samples, masks = _read_values(layout, [_seen_through(sample) for sample in samples])
        census = _census(tree, samples, masks)
        if layout.refine:
            layout.refine(layout, masks)
    elif unlabelled:
        void = [*void, unlabelled]
    mapping = _settle_classes(census, layout, void, known, is_partial=unlabelled is not None)
    if masks and not mapping.classes.named and not tree.given_table and not known:
        _refuse_workbooks(tree, layout)

    completed = [_complete(tree, sample, mapping) for sample in layout.samples]
    blanks, blank_masks = _read_values(layout, [sample for sample in completed if sample.is_blank])
    counts = {}
    shapes = {}
    for sample, mask in zip(samples + blanks, masks + blank_masks, strict=True):
        shapes[sample.name] = mask.shape
        try:
            counts[sample.name] = _count_pixels(mapping, sample, mask)
        except FileError as error:
            layout.problems.append(Problem.of("stray value", error, sample.split))
    return MaskCounts(completed, mapping, counts, shapes)


def decode_mask(mapping: LabelMapping, sample: Sample) -> Array:
    """A sample's (H, W) class indices as they are stored, with VOID where its image has no data.

    Args:
        mapping: From raw values to class indices.
        sample: The sample.
    """
    mapping = sample.mapping or mapping
    raw = sample.read_raw_mask()
    no_data = _no_data_under(raw, sample)
    if no_data is None:
        return mapping.decode(raw, sample.annotation)
    mask = np.full(raw.values.shape, VOID, np.uint8)
    if not no_data.all():  # what the label holds elsewhere may be any filler, so it is not translated
        mask[~no_data] = mapping.decode(replace(raw, values=raw.values[~no_data]), sample.annotation)
    return mask


def _no_data_under(raw: RawMask, sample: Sample) -> Array | None:
    """Where the image has no data. The survey of the images reports one that is damaged or of another size."""
    no_data = or_error(Sample.read_no_data)(sample)
    if no_data is None or isinstance(no_data, FileError) or no_data.shape != raw.values.shape:
        return None
    return no_data


def _census(tree: FileTree, samples: list[Sample], masks: list[MaskValues]) -> Census:
    def read_image(index: int) -> Array | None:
        image = or_error(Sample.read_image)(samples[index])
        return None if isinstance(image, FileError) else image  # the survey of the images reports it

    return Census(
        root=tree.root,
        files=[sample.annotation for sample in samples],
        masks=masks,
        read=lambda index: samples[index].read_raw_mask(),
        source=tree.source,
        read_image=read_image,
    )


def _unlabelled_value(
    census: Census, samples: list[Sample], layout: Layout, void: Sequence[str], known: Sequence[Convention]
) -> str | None:
    if any(problem.kind == "scribbles" for problem in layout.problems):  # the format has asked already
        return None
    is_drawn = any(sample.draw for sample in samples)
    return unlabelled_value(census, layout.table, void, known, is_drawn=is_drawn)


def _seen_through(sample: Sample) -> Sample:
    return replace(sample, draw=lambda: sample.read_raw_mask().seen_through())


def _settle_classes(
    census: Census, layout: Layout, void: Sequence[str], known: Sequence[Convention], *, is_partial: bool
) -> LabelMapping:
    if not census.masks:  # every image is blank
        return build_mapping(census, [Entry("background", 0)], "id", None, ())
    mapping = infer_mapping(census, layout.table, void, known, is_partial=is_partial)
    if census.declares_zero_no_data and mapping.indices.get(0) == VOID and "0" not in void:
        remedy = f"If it is the background, list all classes in {MANIFEST_NAME}, with `classes.background = 0`."
        layout.warn("classes", census.root, f"has masks that declare 0 as no-data, so it is ignored. {remedy}")

    # `check --save` writes generated names too. They still say nothing, so classes are matched by value.
    if census.source.classes and all(GENERATED_NAME.fullmatch(name) for name in census.source.classes):
        return replace(mapping, classes=replace(mapping.classes, named=False))
    return mapping


def _refuse_workbooks(tree: FileTree, layout: Layout) -> None:
    """Without the table that a spreadsheet holds, the classes have no names and void may pass for a class."""
    for name in tree.files:
        if name.lower().endswith(WORKBOOK_SUFFIXES) and is_named(name, WORKBOOK_NAME):
            message = "is a spreadsheet, which is not read. Save it as CSV, named classes.csv, or give --classes."
            layout.error("classes", tree.root / name, message)


def _read_values(layout: Layout, samples: list[Sample]) -> tuple[list[Sample], list[MaskValues]]:
    """The samples whose mask can be read, and the distinct values of each."""
    readable: list[Sample] = []
    masks: list[MaskValues] = []
    if not samples:
        return readable, masks
    results = thread_map(or_error(_values_of), samples, chunk=CHUNK)
    for sample, result in zip(samples, track(results, "Reading masks", len(samples)), strict=True):
        if isinstance(result, FileError):
            layout.problems.append(Problem.of("unreadable", result, sample.split))
        else:
            readable.append(sample)
            masks.append(result)
    return readable, masks


def _values_of(sample: Sample) -> MaskValues:
    """A mask's distinct values, where its image has data."""
    raw = sample.read_raw_mask()
    no_data = _no_data_under(raw, sample)
    if no_data is None:
        return raw.census()
    if no_data.all():
        return replace(raw, values=np.full(no_data.shape, NO_DATA, np.int8)).census()
    return replace(replace(raw, values=raw.values[~no_data]).census(), shape=no_data.shape)


def _count_pixels(mapping: LabelMapping, sample: Sample, mask: MaskValues) -> Array:
    class_count = len(mapping.classes)
    if not mask.complete:  # only its commonest values were kept, so it is read again
        return class_counts(decode_mask(mapping, sample), class_count)
    indices = mapping.translate(mask, sample.annotation)
    counts_with_void = np.bincount(indices, weights=mask.counts, minlength=class_count)
    return counts_with_void[:class_count].astype(np.int64)


def _complete(tree: FileTree, sample: Sample, mapping: LabelMapping) -> Sample:
    """Give a sample what only the classes can settle: the mask of a blank image, or the objects in a mask."""
    if sample.is_blank:
        value = _background_value(tree, mapping)
        return replace(sample, draw=partial(_draw_blank, sample, value, is_colour=mapping.reading == "colour"))
    if mapping.numbers_objects:
        return replace(sample, draw_objects=partial(_raw_values, sample))
    return sample


def _background_value(tree: FileTree, mapping: LabelMapping) -> int:
    for value, index in mapping.indices.items():
        if index == mapping.classes.background:
            return value
    cause = 'has `missing = "background"` in its manifest, but no class of that name. Name it in `classes`.'
    raise FileError(tree.root, cause)


def _draw_blank(sample: Sample, value: int, *, is_colour: bool) -> RawMask:
    return RawMask(np.full(sample.image_shape(), value, np.min_scalar_type(value)), is_colour=is_colour)


def _raw_values(sample: Sample) -> Array:
    return sample.read_raw_mask().values
