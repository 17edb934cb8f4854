"""Scores from counts. A ratio with nothing to count is NaN, shown as n/a, and left out of every mean."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from intarsia.classes import Array, Classes
from intarsia.evaluation.counting import Counts, overlaps
from intarsia.evaluation.suspects import Suspect

RESAMPLES = 1000


def ratio(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.full(np.shape(whole), np.nan), where=whole > 0)


def iou_of(counts: Array) -> Array:
    """From (..., 3, classes) overlaps."""
    both, truth, predicted = np.moveaxis(counts, -2, 0)
    return ratio(both, truth + predicted - both)


def mean(values: Array) -> Array:
    return ratio(np.nansum(values, axis=-1), np.isfinite(values).sum(-1))


def miou_of(confusion: Array) -> float:
    return float(mean(iou_of(overlaps(confusion))))


def resampled_mious(per_image: Array) -> Array:
    """mIoU over seeded redraws of the images. Equally long inputs get the same redraws, which pairs them."""
    generator, images = np.random.default_rng(0), len(per_image)
    flat = per_image.reshape(images, -1).astype(np.float64)
    totals = [np.bincount(generator.integers(images, size=images), minlength=images) @ flat for _ in range(RESAMPLES)]
    return mean(iou_of(np.reshape(totals, (RESAMPLES, 3, -1))))


def interval_of(values: Array) -> tuple[float, float]:
    low, high = np.percentile(values[np.isfinite(values)], (2.5, 97.5))
    return float(low), float(high)


def or_none(value: Any) -> float | None:
    return None if math.isnan(value) else float(value)


@dataclass
class Scores:
    class_list: Classes
    images: list[str]
    confusion: Array
    boundary: Array
    per_image: Array  # (images, 3, classes) overlaps
    suspects: list[Suspect] = field(default_factory=list)

    @classmethod
    def gather(cls, classes: Classes, images: Sequence[str], counts: Iterator[Counts]) -> "Scores":
        size = len(classes)
        shapes = (size, size + 1), (3, size), (len(images), 3, size)
        confusion, boundary, per_image = (np.zeros(shape, np.int64) for shape in shapes)
        scores = cls(classes, list(images), confusion, boundary, per_image)
        for at, one in enumerate(counts):
            scores.confusion += one.confusion
            scores.boundary += one.boundary
            scores.per_image[at] = overlaps(one.confusion)
        return scores

    @property
    def per_class(self) -> dict[str, Array]:
        both, truth, predicted = totals = overlaps(self.confusion)
        return {
            "iou": iou_of(totals),
            "recall": ratio(both, truth),
            "precision": ratio(both, predicted),
            "dice": ratio(2 * both, truth + predicted),
            "boundary_iou": iou_of(self.boundary),
            "share": ratio(truth, np.full_like(truth, truth.sum())),
        }

    @property
    def classes(self) -> list[dict[str, Any]]:
        """Each class's name, pixel count and scores, with None for n/a."""
        columns, pixels = self.per_class, self.confusion.sum(1).tolist()
        return [
            {"name": name, **{key: or_none(values[at]) for key, values in columns.items()}, "pixels": pixels[at]}
            for at, name in enumerate(self.class_list.names)
        ]

    @property
    def miou(self) -> float:
        return miou_of(self.confusion)

    @cached_property
    def miou_interval(self) -> tuple[float, float]:
        """95%, by resampling images."""
        return interval_of(resampled_mious(self.per_image))

    @property
    def mean_pixel_accuracy(self) -> float:
        return float(mean(self.per_class["recall"]))

    @property
    def pixel_accuracy(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def frequency_weighted_iou(self) -> float:
        return float(np.nansum(self.per_class["iou"] * self.per_class["share"]))

    @property
    def boundary_iou(self) -> float:
        return float(mean(self.per_class["boundary_iou"]))

    @property
    def image_mious(self) -> Array:
        return mean(iou_of(self.per_image))

    def to_dict(self) -> dict[str, Any]:
        means = ("miou", "mean_pixel_accuracy", "pixel_accuracy", "frequency_weighted_iou", "boundary_iou")
        return {
            **{name: or_none(getattr(self, name)) for name in means},
            "miou_interval": list(self.miou_interval),
            "images": len(self.images),
            "classes": self.classes,
        }
