"""The classes of a program's pairs. Unlike a folder's masks, theirs hold class indices, so little is guessed."""

from collections.abc import Sequence
from dataclasses import replace

from intarsia.classes import VOID, name_key
from intarsia.data.class_tables.entries import Entry, first_of_each_name, generated_name, without_void
from intarsia.data.class_tables.table import ClassTable
from intarsia.data.labels.build import build_mapping
from intarsia.data.labels.census import Census, all_values
from intarsia.data.labels.infer import infer_mapping, unmatched_void
from intarsia.data.labels.inherit import inherit_mapping
from intarsia.data.labels.mapping import LabelMapping
from intarsia.data.options import NO_VOID, Convention, DataOptions
from intarsia.data.pairs import ROOT, Pairs
from intarsia.data.reading.contents import Contents
from intarsia.data.reading.mask_counts import MaskCounts, decode_mask
from intarsia.data.sample import Problem
from intarsia.data.scan import Layout
from intarsia.errors import FileError, IntarsiaError, list_some
from intarsia.imaging.masks import class_counts

FORMAT = "pairs"
SURELY_INDICES = 32  # lower values are indices, however few of them the masks hold


def read_pair_contents(pairs: Pairs, options: DataOptions, known: Sequence[Convention]) -> Contents:
    """Settle the classes of some pairs, and count their pixels.

    Args:
        pairs: The pairs.
        options: The user's options.
        known: How some models' training data was read.
    """
    if options.format not in (None, FORMAT):
        raise IntarsiaError("A format describes a folder. Leave it out for (image, mask) pairs.")
    given_void = options.void
    for convention in known:
        options = options.over(convention.options_for(FORMAT, own_table=()))

    samples = pairs.samples
    masks = [sample.read_raw_mask().census() for sample in samples]
    census = Census(ROOT, [sample.annotation for sample in samples], masks, lambda n: samples[n].read_raw_mask())
    mapping = _settle_classes(census, options.classes, options.void, known)
    mistakes = unmatched_void(mapping, given_void)
    if mistakes:
        names = list_some(mapping.classes.names, 30)
        raise IntarsiaError(f"void has {list_some(mistakes)}, which is none of the classes: {names}.")

    layout = Layout(FORMAT)
    counts = {}
    for sample in samples:
        try:
            counts[sample.name] = class_counts(decode_mask(mapping, sample), len(mapping.classes))
        except FileError as error:
            layout.problems.append(Problem.of("stray value", error, sample.split))
    shapes = {sample.name: mask.shape for sample, mask in zip(samples, masks, strict=True)}
    convention = Convention(
        options, guessed_format=FORMAT, reading=mapping.reading, entries=mapping.entries, named=mapping.classes.named
    )
    return Contents(layout, [], MaskCounts(samples, mapping, counts, shapes), convention, sources=[])


def _settle_classes(
    census: Census, table: ClassTable | None, void: Sequence[str], known: Sequence[Convention]
) -> LabelMapping:
    has_colours = any(mask.ids is None for mask in census.masks)
    if has_colours or (table and table.has_ids):
        return infer_mapping(census, table, void, known)

    values = {value for value in all_values(census.value_sets("id")) if value >= 0}
    for convention in known:
        if table in (None, convention.options.classes):
            mapping = _as_for_model(census, values, void, convention)
            if mapping:
                return mapping

    is_white_a_class = NO_VOID in void or (values == {0, VOID} and str(VOID) not in void)
    if table and is_white_a_class and len(table.entries) == 2:
        entries = [replace(entry, id=value) for entry, value in zip(table.entries, (0, VOID), strict=True)]
    elif table:
        entries = [replace(entry, id=index) for index, entry in enumerate(table.entries)]
    else:
        entries = _named_by_value(values if is_white_a_class else values - {VOID}, void)
    return build_mapping(census, _with_void(entries), "id", table, void)


def _named_by_value(values: set[int], void: Sequence[str]) -> list[Entry]:
    """An index that no mask holds is a class too, so that predictions have the same numbers as the masks."""
    ids = sorted(value for value in values if str(value) not in void)
    if ids and ids[-1] < max(SURELY_INDICES, 2 * len(ids)):
        ids = [value for value in range(ids[-1] + 1) if str(value) not in void]
    if ids in ([0, 1], [0, VOID]):
        return [Entry("background", 0), Entry("foreground", ids[1])]
    return [Entry(generated_name(value, by_colour=False), value) for value in ids]


def _with_void(entries: list[Entry]) -> list[Entry]:
    return entries if any(entry.id == VOID for entry in entries) else [*entries, Entry("void", VOID)]


def _as_for_model(census: Census, values: set[int], void: Sequence[str], known: Convention) -> LabelMapping | None:
    """Read the masks as a model's training masks, or as its class indices. None if they are neither."""
    as_trained = inherit_mapping(census, None, void, "id", known)
    if known.guessed_format == FORMAT:
        return as_trained

    ignored = {name_key(name) for name in known.ignored_names}
    learnt = [entry for entry in first_of_each_name(without_void(known.entries)) if name_key(entry.name) not in ignored]
    is_black_and_white = len(learnt) == 2 and values == {0, VOID}
    if not learnt or is_black_and_white or max(values - {VOID}, default=0) >= len(learnt):
        return as_trained
    entries = _with_void([replace(entry, id=index) for index, entry in enumerate(learnt)])
    by_index = build_mapping(census, entries, "id", None, void)
    if as_trained and any(as_trained.indices.get(value) != by_index.indices[value] for value in values):
        raise FileError(
            ROOT,
            "hold values that could be the model's class indices, or those of the masks that it was trained on. "
            "Give `classes` the name of each value, from 0.",
        )
    return replace(by_index, classes=replace(by_index.classes, named=known.named))
