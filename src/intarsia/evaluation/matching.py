"""Pairing an image's predicted objects with its labelled ones."""

from dataclasses import dataclass

import numpy as np

from intarsia.classes import VOID, Array
from intarsia.inference.objects import Objects, number_objects
from intarsia.inference.runs import expand_ranges

MATCH_IOU = 0.25  # low enough that a thin or tiny object counts as found although its outline is a pixel off
ON_BACKGROUND = -1
ON_VOID = -2


@dataclass(frozen=True)
class LabelledObjects:
    """The objects of a labelled mask, as stretches that together cover the flattened mask.

    Args:
        classes: The class index of each object.
        areas: The pixels in each object.
        edges: Where each stretch begins, and then where the last one ends.
        owners: The object of each stretch, or `ON_BACKGROUND` or `ON_VOID`.
    """

    classes: Array
    areas: Array
    edges: Array
    owners: Array

    @classmethod
    def of(cls, truth: Array, background: int, identities: Array | None = None) -> LabelledObjects:
        """Find the objects of a labelled mask.

        Args:
            truth: (height, width) uint8 class indices.
            background: The class that forms no objects.
            identities: The labels' own number for each object, from 1. By default each connected region is one.
        """
        if identities is None:
            identities = number_objects(truth, background).numbered()
        numbers = identities.reshape(-1)
        labels = truth.reshape(-1)
        changes = np.flatnonzero((numbers[1:] != numbers[:-1]) | (labels[1:] != labels[:-1])) + 1
        edges = np.concatenate(([0], changes, [truth.size]))
        numbers = numbers[edges[:-1]].astype(np.int64)
        labels = labels[edges[:-1]]

        is_object = (numbers > 0) & (labels != background) & (labels != VOID)
        keys, object_of_stretch = np.unique(numbers[is_object] * VOID + labels[is_object], return_inverse=True)
        owners = np.where(labels == background, ON_BACKGROUND, ON_VOID)
        owners[is_object] = object_of_stretch
        areas = np.bincount(object_of_stretch, np.diff(edges)[is_object])
        return cls(keys % VOID, areas, edges, owners)


@dataclass(frozen=True)
class Matches:
    """What became of one image's objects.

    Args:
        labelled: The class of each labelled object.
        predicted: The class of each predicted object that the labels can judge.
        areas: The pixels in each of those.
        size_ratios: The area of each of those over that of its labelled partner, or 0 if it has none.
    """

    labelled: Array
    predicted: Array
    areas: Array
    size_ratios: Array

    def counts(self, classes: int, min_areas: Array | float = 0) -> Array:
        """(3, classes): each class's matched, labelled and predicted objects.

        Args:
            classes: The number of classes.
            min_areas: The fewest pixels of a predicted object that counts: one number, or one for each class.
        """
        is_kept = self.areas >= np.broadcast_to(min_areas, classes)[self.predicted]
        groups = (self.predicted[is_kept & (self.size_ratios > 0)], self.labelled, self.predicted[is_kept])
        return np.stack([np.bincount(group, minlength=classes) for group in groups])

    def size_errors(self, classes: int, min_area: float) -> Array:
        """For each class, the sum of the logarithms of its matched objects' size ratios.

        Args:
            classes: The number of classes.
            min_area: The fewest pixels of a predicted object that counts.
        """
        is_kept = (self.areas >= min_area) & (self.size_ratios > 0)
        return np.bincount(self.predicted[is_kept], np.log(self.size_ratios[is_kept]), minlength=classes)


def match(labelled: LabelledObjects, predicted: Objects, least_iou: float = MATCH_IOU) -> Matches:
    """Pair objects one to one. From the largest down, each predicted one takes its best free partner of its class.

    In that order, leaving out the small predicted objects changes no other pair, so one matching serves every minimum
    area. Void pixels count for nothing, and an unmatched object that lies mostly on them is no false alarm.

    Args:
        labelled: The labelled objects.
        predicted: The predicted objects of the same image.
        least_iou: The least intersection over union of a pair.
    """
    own, other, pixels = _shared_pixels(labelled, predicted)
    on_void = np.bincount(own, pixels * (other == ON_VOID), minlength=len(predicted))
    is_pair = other >= 0
    own = own[is_pair]
    other = other[is_pair]
    pixels = pixels[is_pair]
    judged_areas = predicted.areas - on_void
    ious = pixels / (judged_areas[own] + labelled.areas[other] - pixels)

    order = np.lexsort((-ious, own, -predicted.areas[own]))
    is_candidate = (ious >= least_iou) & (predicted.classes[own] == labelled.classes[other])
    order = order[is_candidate[order]]
    size_ratios = np.zeros(len(predicted))
    taken = set()
    for number, partner in zip(own[order].tolist(), other[order].tolist(), strict=True):
        if not size_ratios[number] and partner not in taken:
            size_ratios[number] = judged_areas[number] / labelled.areas[partner]
            taken.add(partner)

    is_judged = (size_ratios > 0) | (on_void <= predicted.areas / 2)
    return Matches(labelled.classes, predicted.classes[is_judged], predicted.areas[is_judged], size_ratios[is_judged])


def _shared_pixels(labelled: LabelledObjects, predicted: Objects) -> tuple[Array, Array, Array]:
    """Each predicted object and owner of labelled stretches that overlap, and the pixels that they share."""
    ends = predicted.starts + predicted.lengths
    first = np.searchsorted(labelled.edges, predicted.starts, side="right") - 1
    runs, stretches = expand_ranges(first, np.searchsorted(labelled.edges, ends))
    starts = np.maximum(predicted.starts[runs], labelled.edges[stretches])
    lengths = np.minimum(ends[runs], labelled.edges[stretches + 1]) - starts

    owner_count = len(labelled.classes) - ON_VOID
    keys = predicted.owners[runs] * owner_count + labelled.owners[stretches] - ON_VOID
    pairs, pair_of_piece = np.unique(keys, return_inverse=True)
    own, other = np.divmod(pairs, owner_count)
    return own, other + ON_VOID, np.bincount(pair_of_piece, lengths)
