"""Quantisation to int8, which keeps the most sensitive layers in float until the validation score holds."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from intarsia.classes import Array
from intarsia.data.dataset import Dataset
from intarsia.data.sample import Sample
from intarsia.errors import IntarsiaError
from intarsia.evaluation.evaluator import model_evaluator
from intarsia.evaluation.metrics import Scores
from intarsia.exporting.calibration import calibration_images
from intarsia.exporting.int8_graph import Int8Builder
from intarsia.inference.engines import Engine, OnnxRuntimeEngine, cpu_engine, infer_image
from intarsia.inference.predictor import Model
from intarsia.inference.upsampling import softmax
from intarsia.storage.card import Card
from intarsia.utils.console import log, percent
from intarsia.utils.parallel import thread_map
from intarsia.utils.sequences import spaced_subset

IMAGES_PROBED = 8  # to measure how far quantising a group of layers moves the output
GROUPS = 12  # of consecutive layers, which go to float together


@dataclass(frozen=True)
class Quantised:
    """An int8 model, and what quantising it cost.

    Args:
        content: The bytes of its ONNX file.
        miou_before: The float model's validation mIoU.
        miou_after: Its own validation mIoU.
        float_layers: How many layers were left in float, beside the first, which always is.
    """

    content: bytes
    miou_before: float
    miou_after: float
    float_layers: int


def quantise(
    card: Card, content: bytes, dataset: Dataset, train: Sequence[Sample], val: Sequence[Sample], max_loss: float
) -> Quantised:
    """Quantise as many layers as the leading validation score allows. It leaves out a dominant background.

    Args:
        card: The float model's description.
        content: The bytes of its ONNX file.
        dataset: The dataset that holds the samples.
        train: The images to calibrate on.
        val: The images to measure the score on.
        max_loss: The points of that score that may be lost.
    """

    def validation_scores(model: Model) -> Scores:
        return model_evaluator(model, dataset, val).score(boundary=False)

    original = Model(card, OnnxRuntimeEngine(content))
    images = calibration_images(original, dataset, train)
    before = validation_scores(original)
    log.info("In float, %s is %s.", before.headline.label, percent(before.headline.value, 2))
    int8_card = replace(card, precision="int8")

    best_score = 0.0
    first_acceptable = None
    with tempfile.TemporaryDirectory() as folder:
        builder = Int8Builder(int8_card, content, images, Path(folder))
        for layers in _choices(builder, original.engine, spaced_subset(images, IMAGES_PROBED)):
            candidate = builder.build(layers)
            after = validation_scores(Model(int8_card, cpu_engine(candidate, int8_card)))
            best_score = max(best_score, after.headline.value)
            float_layers = len(builder.layers) - len(layers)
            score = f"{after.headline.label} is {percent(after.headline.value, 2)}"
            log.info("With %d of %d layers in float, %s.", float_layers, len(builder.layers), score)

            points_lost = 100 * (before.headline.value - after.headline.value)
            if points_lost <= max_loss:
                result = Quantised(candidate, miou_before=before.miou, miou_after=after.miou, float_layers=float_layers)
                # A loss that only just passes here may not pass on other images, so the search then goes on.
                if points_lost <= max_loss / 2:
                    return result
                first_acceptable = first_acceptable or result
    if first_acceptable:
        return first_acceptable
    raise IntarsiaError(
        f"Nothing was written: int8 takes validation {before.headline.label} from {percent(before.headline.value, 2)} "
        f"to {percent(best_score, 2)} at best, which loses more than {max_loss:g}. "
        "Export without --int8, or raise --max-loss."
    )


def _choices(builder: Int8Builder, original: Engine, probes: Sequence[Array]) -> Iterator[list[str]]:
    """The layers to quantise: all, and then ever fewer, without the groups that move the output most."""
    yield builder.layers

    expected = _probabilities(original, probes)

    def sensitivity(group: list[str]) -> float:
        found = _probabilities(OnnxRuntimeEngine(builder.build(group)), probes)
        return np.square(found - expected).sum()

    groups = sorted(_groups(builder.layers), key=sensitivity)
    while len(groups) > 1:
        groups.pop()
        yield [layer for group in groups for layer in group]


def _groups(layers: Sequence[str]) -> list[list[str]]:
    # Early layers are the most sensitive and the most costly in float, so their groups are the smallest.
    ends = np.unique(np.geomspace(1, len(layers), GROUPS).round().astype(int))
    return [group.tolist() for group in np.split(np.array(layers), ends[:-1])]


def _probabilities(engine: Engine, images: Sequence[Array]) -> Array:
    """Every probability that an engine gives for some images, as one flat array."""
    all_logits = thread_map(partial(infer_image, engine, shared=True), images)
    return np.concatenate([softmax(logits).ravel() for logits in all_logits])
