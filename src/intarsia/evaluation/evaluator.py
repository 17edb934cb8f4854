"""The loop that predicts each image and counts it against the truth. Validation, int8 and `evaluate` all use it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import cv2
import numpy as np

from intarsia.classes import VOID, Array, Classes
from intarsia.data.dataset import Dataset
from intarsia.data.digests import image_digest
from intarsia.data.sample import Sample
from intarsia.evaluation.confusion import Counts, count
from intarsia.evaluation.detection import Detection
from intarsia.evaluation.label_errors import Suspect, find_suspects
from intarsia.evaluation.matching import MATCH_IOU, LabelledObjects, match
from intarsia.evaluation.metrics import Scores
from intarsia.evaluation.selection import Role, Selection
from intarsia.evaluation.sweep import sweep
from intarsia.inference.engines import callers_for
from intarsia.inference.prediction import Prediction
from intarsia.inference.predictor import Model, PredictOptions
from intarsia.inference.previews import preview_samples
from intarsia.utils.console import track
from intarsia.utils.parallel import thread_map

MOST_CURVE_IMAGES = 300  # the curve costs about as much as a prediction, so a larger set is sampled evenly


class MaskSource(Protocol):
    """Where predictions come from: a model, or a folder of masks. Several threads call it at once."""

    def __call__(self, sample: Sample, image: Array | None, *, with_logits: bool) -> Prediction:
        """Give a sample's prediction, with its logits if they are wanted and there are any.

        Args:
            sample: The sample.
            image: Its image, if that is already decoded.
            with_logits: Whether the logits are wanted.
        """


@dataclass
class Evaluator:
    """Predictions for some of a dataset's samples, ready to be scored.

    Args:
        dataset: The dataset that holds the truth.
        samples: The samples to score.
        classes: The predictions' classes. The truth is translated to them by name.
        predict: Gives each sample's prediction.
        has_logits: Whether `predict` can give logits, which the search for label errors and the curve need.
        background: The class that forms no objects. Without one, objects are not scored.
        match_iou: The least intersection over union at which a predicted object matches a labelled one.
        is_tuned: Whether the model carries thresholds that validation images chose.
        threads: How many samples are scored at once. By default, one for each core.
    """

    dataset: Dataset
    samples: Sequence[Sample]
    classes: Classes
    predict: MaskSource
    has_logits: bool
    background: int | None = None
    match_iou: float = MATCH_IOU
    is_tuned: bool = False
    threads: int | None = None

    def __post_init__(self) -> None:
        is_used = self.dataset.count_table(self.samples).sum(axis=0) > 0
        self._truth_lookup = self.dataset.classes.lookup_in(self.classes, is_used)

    def truth(self, sample: Sample, shape: tuple[int, ...]) -> Array:
        """Read a sample's labelled mask, as indices of the predictions' classes.

        Args:
            sample: The sample.
            shape: Its image's height and width.
        """
        if sample.is_blank and sample.draw is None:  # it comes from outside the dataset
            return np.full(shape[:2], self.background, np.uint8)
        return cv2.LUT(self.dataset.read_mask(sample, shape), self._truth_lookup)

    def identities(self, sample: Sample) -> Array | None:
        """A mask that numbers a sample's labelled objects, or None if its labels do not tell them apart.

        Args:
            sample: The sample.
        """
        return self.dataset.read_objects(sample) if sample.draw_objects else None

    def images_showing(self, index: int) -> int:
        """How many images have labels of a class, in all of the dataset's splits.

        Args:
            index: One of the predictions' classes.
        """
        is_that_class = self._truth_lookup[: len(self.dataset.classes)] == index
        pixels = self.dataset.count_table(self.dataset.samples)[:, is_that_class]
        return int(pixels.any(axis=1).sum())

    def new_detection(self) -> Detection:
        """Scores by object and by image, with no image added yet."""
        counted = self._judged_classes()
        counted[self.background] = False
        return Detection(self.classes.names, counted, self.match_iou)

    def count_objects(self, prediction: Prediction, truth: Array, identities: Array | None) -> Array:
        """(3, classes): one image's matched, labelled and predicted objects. There must be a background.

        Args:
            prediction: Its prediction.
            truth: What `truth` gives for it.
            identities: What `identities` gives for it.
        """
        assert self.background is not None
        labelled = LabelledObjects.of(truth, self.background, identities)
        return match(labelled, prediction.regions, self.match_iou).counts(len(self.classes))

    def score(
        self, *, boundary: bool = True, curve: bool = True, suspects: bool = False, selection: Selection | None = None
    ) -> Scores:
        """Compare each prediction with its truth.

        Args:
            boundary: Whether to count Boundary IoU and objects too, and show progress.
            curve: Whether to count those objects at every threshold too.
            suspects: Whether to look for label errors.
            selection: Decides from each image's pixels whether it is scored. By default all are.
        """
        names = [sample.name for sample in self.samples]
        # The threads fill these three in as they go.
        roles = dict.fromkeys(names, Role.UNSEEN)
        found_suspects: list[Suspect] = []
        tuned_on: set[str] = set()
        detection = self.new_detection() if boundary and self.background is not None else None
        on_curve = self._curve_samples(selection) if detection and curve and self.has_logits else set()

        def count_sample(sample: Sample) -> Counts | None:
            image = None
            if selection and (selection.trained_on or selection.chosen_on):
                raster = sample.read_raster()
                image = raster.pixels
                digest = image_digest(raster.digested)
                roles[sample.name] = selection.role_of(digest)
                if self.is_tuned and digest in selection.chosen_on:
                    tuned_on.add(sample.name)
            if not roles[sample.name].is_scored:
                return None
            prediction = self.predict(sample, image, with_logits=suspects or sample.name in on_curve)
            truth = self.truth(sample, prediction.mask.shape)
            if suspects and prediction.logits is not None:
                found_suspects.extend(find_suspects(sample.name, prediction.logits, prediction.mask, truth))
            counts = _without_no_data(count(truth, prediction.mask, len(self.classes), boundary=boundary), sample)
            if detection is None:
                return counts
            identities = self.identities(sample)
            swept = self._count_swept(prediction, truth, identities) if sample.name in on_curve else None
            return replace(counts, objects=self.count_objects(prediction, truth, identities), swept_objects=swept)

        counts: Iterable[Counts | None] = thread_map(count_sample, self.samples, threads=self.threads)
        if boundary:
            counts = track(counts, "Scoring", len(self.samples))
        scores = Scores.gather(self.classes, names, counts, self._judged_classes(), detection)
        scores.suspects = sorted(found_suspects, key=lambda suspect: (-suspect.strength, suspect.image, suspect.box))
        scores.left_out = [name for name, role in roles.items() if role is Role.LEFT_OUT]
        scores.trained_on = [name for name, role in roles.items() if role is Role.TRAINED_ON]
        scores.is_tuned_on = not tuned_on.isdisjoint(scores.images)
        if selection:
            selection.require_scored(list(roles.values()))
        return scores

    def _curve_samples(self, selection: Selection | None) -> set[str]:
        """The names of the samples that the curve covers, if they are scored."""
        scored = len(self.samples)
        if selection and selection.validated_on is not None and selection.split == "val":
            scored = len(selection.validated_on)  # most of the samples will turn out to be training images
        step = max(1, math.ceil(scored / MOST_CURVE_IMAGES))
        return {sample.name for sample in self.samples[::step]}

    def _count_swept(self, prediction: Prediction, truth: Array, identities: Array | None) -> Array:
        """What `count_objects` would give at each threshold, with the minimum areas that are in force."""
        min_areas = np.array([prediction.decisions.min_areas.get(name, 0) for name in self.classes.names])
        swept = sweep(prediction, truth, identities, self.match_iou)
        return np.array([matches.counts(len(self.classes), min_areas) for matches in swept])

    def _judged_classes(self) -> Array:
        """For each of the predictions' classes, whether the dataset labels it."""
        ignored_values = {value for value, index in self.dataset.mapping.indices.items() if index == VOID}
        return self.dataset.classes.judged_in(self.classes, ignored_values)


def _without_no_data(counts: Counts, sample: Sample) -> Counts:
    """Pixels without data are void too, but they lack no label. Reading them again pays only where most are void."""
    if counts.unlabelled <= counts.confusion.sum():
        return counts
    no_data = sample.read_no_data()
    if no_data is None:
        return counts
    return replace(counts, unlabelled=max(0, counts.unlabelled - int(no_data.sum())))


def model_evaluator(
    model: Model, dataset: Dataset, samples: Sequence[Sample], settings: PredictOptions | None = None
) -> Evaluator:
    """Make an evaluator of a model's predictions.

    Args:
        model: The model.
        dataset: The dataset that holds the truth.
        samples: The samples to score.
        settings: How to predict. By default, as `predict` does with no options.
    """
    options = settings or PredictOptions()
    background = options.decisions_for(model.card).background_in(model.classes)
    previews = preview_samples(dataset, samples)
    model = model.for_work(previews, options)
    scale_chooser = model.scale_chooser(options)
    scale_chooser.examine(previews)
    callers = callers_for(model.engine, [preview.shape for preview in previews])
    shares_cores = callers > 1  # several images are predicted at once, whereas a lone one may use every core

    def predict(sample: Sample, image: Array | None, *, with_logits: bool) -> Prediction:
        if image is None:
            image = sample.read_image()
        return model.segment(image, sample.image, options, scale_chooser, shared=shares_cores, keep_logits=with_logits)

    return Evaluator(
        dataset,
        samples,
        classes=model.classes,
        predict=predict,
        has_logits=True,
        background=background,
        is_tuned=model.card.decisions is not None,
        threads=callers,
    )
