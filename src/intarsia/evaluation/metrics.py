"""`Scores`, the result of an evaluation: mIoU and the other metrics, from pixel counts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from intarsia.classes import Array, Classes, hex_colour
from intarsia.errors import list_some
from intarsia.evaluation.bootstrap import bootstrap_mious, confidence_interval
from intarsia.evaluation.confusion import Counts, overlaps
from intarsia.evaluation.detection import Detection
from intarsia.evaluation.headline import Headline, headline_of
from intarsia.evaluation.label_errors import Suspect
from intarsia.evaluation.ratios import class_mean, iou_of, nan_to_none, ratio
from intarsia.evaluation.selection import left_out_note
from intarsia.utils.console import counted, percent, printable
from intarsia.utils.notebook import html_table

SHOWN_METRICS = {"iou": "IoU", "recall": "recall", "precision": "precision", "dice": "Dice", "share": "% of pixels"}
SPARSE_SHARE = 0.5  # labels that cover less of the images than this are taken for strokes
LEAST_CLASS_SHARE = 0.01  # in `weighted_errors`, a rarer class weighs as if it had this share of the labelled pixels


def miou_of(confusion: Array) -> float:
    """The mean IoU over the classes that occur in the truth or the prediction.

    Args:
        confusion: (classes, classes + 1) pixels, as in `Counts`.
    """
    return float(class_mean(iou_of(overlaps(confusion))))


@dataclass(repr=False)
class Scores:
    """The counts of one evaluation, and the scores that derive from them.

    Scores run from 0 to 1. One with nothing to count is NaN, and is left out of every mean. "Overlaps" are each
    class's pixels in both masks, in the truth and in the prediction.

    Args:
        class_list: The predictions' classes.
        images: The names of the images that were scored.
        confusion: (classes, classes + 1) pixels: truth by prediction, with a last column for those predicted as void.
        boundary: (3, classes) overlaps near boundaries.
        per_image: (images, 3, classes) overlaps.
        judged: For each class, whether the dataset labels it. Any other class has no overlaps, and so is n/a.
        unlabelled: How many of the images' pixels have no label.
        suspects: Suspected label errors, the strongest first.
        left_out: The images of a held-out split that were not scored, because they were trained on.
        trained_on: The images of `train` or `all` that were scored although they were trained on.
        detection: The scores by object and by image. None without a background, or where the labels are sparse.
        is_tuned_on: Whether any of these images chose the model's thresholds.
    """

    class_list: Classes
    images: list[str]
    confusion: Array
    boundary: Array
    per_image: Array
    judged: Array
    unlabelled: int = 0
    suspects: list[Suspect] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    trained_on: list[str] = field(default_factory=list)
    detection: Detection | None = None
    is_tuned_on: bool = False

    @classmethod
    def gather(
        cls,
        classes: Classes,
        images: Sequence[str],
        counts: Iterable[Counts | None],
        judged: Array | None = None,
        detection: Detection | None = None,
    ) -> Scores:
        """Add up the images' counts.

        Args:
            classes: The predictions' classes.
            images: Each image's name.
            counts: Each image's counts, or None if it is not scored.
            judged: For each class, whether the dataset labels it. By default all are.
            detection: What to add the images' objects to, if they were counted.
        """
        class_count = len(classes)
        if judged is None:
            judged = np.ones(class_count, bool)
        confusion = np.zeros((class_count, class_count + 1), np.int64)
        boundary = np.zeros((3, class_count), np.int64)
        per_image = np.zeros((len(images), 3, class_count), np.int64)
        unlabelled = 0
        scored: list[str] = []
        for name, image_counts in zip(images, counts, strict=True):
            if image_counts is None:
                continue
            confusion += image_counts.confusion
            boundary += np.where(judged, image_counts.boundary, 0)
            per_image[len(scored)] = np.where(judged, overlaps(image_counts.confusion), 0)
            unlabelled += image_counts.unlabelled
            scored.append(name)
            if detection and image_counts.objects is not None:
                detection.add(image_counts.objects, image_counts.swept_objects)
        scores = cls(
            class_list=classes,
            images=scored,
            confusion=confusion,
            boundary=boundary,
            per_image=per_image[: len(scored)],
            judged=judged,
            unlabelled=unlabelled,
        )
        if scored and not scores.is_sparse:  # strokes do not outline objects
            scores.detection = detection
        return scores

    @property
    def notes(self) -> list[str]:
        """Sentences on what these scores do not cover, for the terminal and the report."""
        notes = []
        if self.is_sparse:
            notes.append(
                f"The score covers only the labelled {percent(self.labelled_share)}% of the pixels. It overstates the "
                "true score, since errors elsewhere, as at the edges of objects, are not counted."
            )
        if self.left_out:
            notes.append(left_out_note(self.left_out))
        if self.trained_on:
            notes.append(f"{len(self.trained_on)} of these images were trained on, so this is no held-out score.")
        if self.is_tuned_on:
            notes.append("The model was tuned on validation images among these, so expect a lower score on new ones.")
        unjudged = [name for name, judged in zip(self.class_list.names, self.judged, strict=True) if not judged]
        if unjudged:
            notes.append(f"The means leave out what the data ignores or does not list: {list_some(unjudged)}.")
        return notes

    @property
    def labelled_share(self) -> float:
        """The share of the images' pixels that have a label, and so are scored."""
        labelled = self.confusion.sum()
        return float(ratio(labelled, labelled + self.unlabelled))

    @property
    def is_sparse(self) -> bool:
        """Whether most pixels have no label, as where the labels are only strokes."""
        return self.labelled_share < SPARSE_SHARE

    @property
    def headline(self) -> Headline:
        """The score to lead with: mIoU, but without a background that dominates."""
        return headline_of(self.confusion, self.class_list, self.judged)

    @cached_property
    def headline_resamples(self) -> Array:
        """The headline's value on each bootstrap sample of the images."""
        background = self.headline.background
        per_image = self.per_image if background is None else np.delete(self.per_image, background, axis=2)
        return bootstrap_mious(per_image)

    @property
    def headline_interval(self) -> tuple[float, float]:
        """The 95% confidence interval of the headline. Its ends are NaN where there are too few images."""
        return confidence_interval(self.headline_resamples)

    @property
    def per_class(self) -> dict[str, Array]:
        """Each metric as an array over the classes. `share` is a class's part of the labelled pixels."""
        totals = np.where(self.judged, overlaps(self.confusion), 0)
        in_both, in_truth, in_prediction = totals
        return {
            "iou": iou_of(totals),
            "recall": ratio(in_both, in_truth),
            "precision": ratio(in_both, in_prediction),
            "dice": ratio(2 * in_both, in_truth + in_prediction),
            "boundary_iou": iou_of(self.boundary),
            "share": ratio(in_truth, in_truth.sum()),
        }

    @property
    def classes(self) -> list[dict[str, Any]]:
        """Each class's name, scores and pixel count, with None for n/a."""
        per_class = self.per_class
        pixels = self.confusion.sum(axis=1).tolist()
        rows = []
        for index, name in enumerate(self.class_list.names):
            scores = {metric: nan_to_none(values[index]) for metric, values in per_class.items()}
            rows.append({"name": name, **scores, "pixels": pixels[index]})
        return rows

    @property
    def miou(self) -> float:
        """The mean of the classes' IoUs, each taken over the pixels of all images together."""
        return float(class_mean(self.per_class["iou"]))

    @cached_property
    def miou_interval(self) -> tuple[float, float]:
        """The 95% confidence interval of `miou`, by a bootstrap over the images. One image gives NaN ends."""
        return confidence_interval(bootstrap_mious(self.per_image))

    @property
    def mean_pixel_accuracy(self) -> float:
        """The mean of the classes' recalls."""
        return float(class_mean(self.per_class["recall"]))

    @property
    def pixel_accuracy(self) -> float:
        """The share of labelled pixels that are predicted correctly."""
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def frequency_weighted_iou(self) -> float:
        """The mean of the classes' IoUs, each weighted by its share of the labelled pixels."""
        return float(np.nansum(self.per_class["iou"] * self.per_class["share"]))

    @property
    def boundary_iou(self) -> float:
        """The mean of the classes' IoUs, counting only the pixels near boundaries."""
        return float(class_mean(self.per_class["boundary_iou"]))

    @property
    def image_mious(self) -> Array:
        """Each image's own mIoU, in the order of `images`."""
        return class_mean(iou_of(self.per_image))

    @property
    def weighted_errors(self) -> Array:
        """(images, classes): each image's missed and falsely marked pixels, as a share of the class in all images.

        This is what the image takes off that class's IoU, except that a very rare class has a least size. An image's
        own mIoU would not do for finding the worst: two stray pixels of another class halve it.
        """
        in_both, in_truth, in_prediction = np.moveaxis(self.per_image, 1, 0)
        unions = in_truth + in_prediction - in_both
        class_sizes = np.maximum(unions.sum(axis=0), LEAST_CLASS_SHARE * in_truth.sum())
        return (unions - in_both) / class_sizes

    def __repr__(self) -> str:
        return f"<Scores of {counted(len(self.images), 'image')}: {printable(self.headline)}>"

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        caption = f"{self.headline} on {counted(len(self.images), 'image')}"
        low, high = self.headline_interval
        if nan_to_none(low) is not None:
            caption += f" (95% interval {percent(low)} to {percent(high)})"
        if self.headline.background is not None:
            caption += f". The mIoU of all classes is {percent(self.miou)}."
        rows = [[row["name"], *(percent(row[metric]) for metric in SHOWN_METRICS)] for row in self.classes]
        colours = [hex_colour(colour) for colour in self.class_list.colours]
        return html_table(["class", *SHOWN_METRICS.values()], rows, caption=caption, colours=colours, notes=self.notes)

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints and `metrics.json` holds."""
        headline = self.headline
        no_detection: dict[str, Any] = {"by_object": None, "by_image": None, "curve": [], "curve_images": 0}
        return {
            "headline": {
                "label": headline.label,
                "value": nan_to_none(headline.value),
                "interval": [nan_to_none(end) for end in self.headline_interval],
            },
            "miou": nan_to_none(self.miou),
            "mean_pixel_accuracy": nan_to_none(self.mean_pixel_accuracy),
            "pixel_accuracy": nan_to_none(self.pixel_accuracy),
            "frequency_weighted_iou": nan_to_none(self.frequency_weighted_iou),
            "boundary_iou": nan_to_none(self.boundary_iou),
            "miou_interval": [nan_to_none(end) for end in self.miou_interval],
            "labelled_share": nan_to_none(self.labelled_share),
            "images": len(self.images),
            "left_out": len(self.left_out),
            "trained_on": len(self.trained_on),
            "classes": self.classes,
            **(self.detection.to_dict() if self.detection else no_detection),
        }
