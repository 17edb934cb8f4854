"""Scoring a network during training and at its end, through the same predictor that users get."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
import torch

from intarsia.classes import Array
from intarsia.evaluation.evaluator import model_evaluator
from intarsia.evaluation.metrics import miou_of
from intarsia.evaluation.report.training import write_training_report
from intarsia.models.base import NormalisedNetwork
from intarsia.storage.run_folder import RunFolder
from intarsia.training.checkpointing import Progress
from intarsia.training.distributed import ProcessGroup
from intarsia.training.few_labels.findings import Estimate
from intarsia.training.loader import Loader
from intarsia.training.pipelines import Pipeline
from intarsia.training.plan import Plan
from intarsia.utils.console import percent
from intarsia.utils.sequences import spaced_subset

CLEARLY_HIGHER = 0.03  # of a score
SHOWN_CROPS = 8


def validate(module: NormalisedNetwork, pipeline: Pipeline, process_group: ProcessGroup) -> float:
    """A network's mIoU on the monitored images. Each rank scores its own share of them.

    Args:
        module: The network, with the same weights on every rank.
        pipeline: Gives the images, and runs the network.
        process_group: The ranks that share the work.
    """
    plan = pipeline.plan
    own_samples = plan.monitored_samples[process_group.rank :: process_group.world_size]
    confusion = model_evaluator(pipeline.model(module), plan.dataset, own_samples).score(boundary=False).confusion
    return miou_of(process_group.all_sum(confusion))


def calibrate(module: NormalisedNetwork, pipeline: Pipeline, process_group: ProcessGroup) -> None:
    """Fit a bias for each class's logit, and add it to the network's classifier.

    Args:
        module: The network, which is changed in place.
        pipeline: Gives the images, and runs the network.
        process_group: Rank 0 fits the biases, and every rank adds them.
    """
    biases = process_group.on_rank_zero(lambda: pipeline.logit_bias(module))
    class_biases = module.network.classifier.get_parameter("bias")[: len(biases)]
    class_biases.add_(torch.from_numpy(biases).to(process_group.device))


def report_run(
    pipeline: Pipeline, folder: RunFolder, progress: Progress, shortfalls: Sequence[str]
) -> tuple[Estimate | None, list[str]]:
    """Score a finished run's model, and write its report.

    Args:
        pipeline: Gives the images, and runs the network.
        folder: The run folder.
        progress: Gives the history.
        shortfalls: The ways in which the run has not learnt.

    Returns:
        The score to lead with, if any image could be left out for one, and what else the user should hear at the end.
    """
    plan = pipeline.plan
    estimate = plan.estimate
    evaluator = model_evaluator(pipeline.exported_model(folder), plan.dataset, plan.monitored_samples)
    images, masks = _some_crops(pipeline, progress.step)
    lead = None
    if estimate:
        low, high = estimate.interval or (np.nan, np.nan)
        lead = (estimate.value, low, high)
    scores = write_training_report(
        folder.path,
        evaluator,
        val_images=len(plan.val),
        history=progress.history,
        images=images,
        masks=masks,
        dtype=plan.card.preprocessing.dtype,
        shortfalls=shortfalls,
        notes=plan.findings.notes,
        on_training_images=not plan.val,
        estimate=lead,
        estimate_label=estimate.label if estimate else "mIoU",
        is_teachers=plan.is_teachers_estimate,
    )
    if plan.val:
        estimate = Estimate.of(scores)
    return estimate, [*_whose_estimate(plan), *_cautions(plan, estimate)]


def _some_crops(pipeline: Pipeline, step: int) -> tuple[Array, Array]:
    """Augmented crops to show, as (N, C, H, W), and their classes. Few images are decoded for them."""
    plan = pipeline.plan
    samples = spaced_subset(pipeline.usable(plan.train), SHOWN_CROPS)
    with closing(Loader(plan.train_data, samples, plan.recipe, plan.card.preprocessing, total_steps=1)) as loader:
        images, masks = loader.batch(step, SHOWN_CROPS)
    return np.asarray(images), masks.numpy()


def _whose_estimate(plan: Plan) -> list[str]:
    if not plan.is_teachers_estimate or plan.estimate is None:
        return []
    return ["That score is the teacher's. Every label has reached the model through it, so none is left to test it on."]


def _cautions(plan: Plan, estimate: Estimate | None) -> list[str]:
    if estimate is None:
        return ["No image was new to the model, so there is no score that says anything of other images."]
    cautions = []
    if estimate.labelled_share is not None:
        cautions.append(
            f"The score covers only the labelled {percent(estimate.labelled_share)}% of the pixels, and the true one "
            "is likely far lower. Label a few images fully to measure it."
        )
    findings = plan.findings
    if plan.taught and findings.teacher_score is not None and findings.own_score is not None:
        # Without validation images, the taught network is taken to close half of the gap to its teacher.
        reached = estimate.value if plan.val else (findings.teacher_score + findings.own_score) / 2
        if findings.teacher_score - reached >= CLEARLY_HIGHER:
            cautions.append("--model dinov2 is likely to score clearly higher, though it predicts many times slower.")
    return cautions
