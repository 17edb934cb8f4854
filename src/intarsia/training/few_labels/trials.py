"""Short trainings that measure what some labels can teach, on images that they leave out."""

import copy
import itertools
import math
import time
from collections.abc import Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from intarsia.data.duplicates import duplicate_groups, joined_groups
from intarsia.data.sample import Sample
from intarsia.data.splits.placement import lookalike_groups
from intarsia.data.survey import survey_images
from intarsia.evaluation.evaluator import model_evaluator
from intarsia.evaluation.metrics import Scores
from intarsia.models.base import NormalisedNetwork
from intarsia.training.distributed import ProcessGroup
from intarsia.training.pipelines import Allowance, Pipeline
from intarsia.training.plan import Plan
from intarsia.training.seeds import shuffle_generator
from intarsia.training.step import TrainState
from intarsia.utils.console import progress_bar
from intarsia.utils.sequences import spaced_subset

MOST_SCORED = 24  # images of a fold


@dataclass(frozen=True)
class Fold:
    """One division of the labelled images.

    Args:
        train: Those to learn from.
        held_out: Those to score on.
    """

    train: list[Sample]
    held_out: list[Sample]


@dataclass(frozen=True)
class Trial:
    """The result of a short training.

    Args:
        module: The trained network, in evaluation mode.
        steps: How many steps it took.
        step_seconds: The usual time of one.
    """

    module: NormalisedNetwork
    steps: int
    step_seconds: float = math.inf


def make_folds(
    plan: Plan,
    count: int,
    already_trained_on: frozenset[str],
    *,
    together: Sequence[Hashable] = (),
    most_scored: int = MOST_SCORED,
) -> list[Fold]:
    """Divide the training images so that each is held out once, together with any that look like it.

    Args:
        plan: Gives the images and the seed.
        count: The most folds.
        already_trained_on: The digests of images that the starting weights have seen, which are never held out.
        together: A key for each training image. With keys, equal ones share a fold too, as do copies.
        most_scored: The most images to score in each fold.
    """
    survey = survey_images(plan.dataset, plan.train)
    thumbnails = survey.thumbnails()
    groups = lookalike_groups(thumbnails, fewest=2)
    if together:  # copies are found apart, since most images may look alike, as before a fixed camera
        groups = joined_groups(groups.tolist(), duplicate_groups(thumbnails).tolist(), together)
    is_known = np.array([facts.digest in already_trained_on for facts in survey.facts])
    has_class = plan.dataset.count_table(survey.samples) > 0

    # Groups are dealt out like cards, those with the rarest class first, so that each class spreads over the folds.
    rarity = np.where(has_class, has_class.sum(axis=0), np.inf).min(axis=1)
    shuffled = shuffle_generator(plan.recipe.seed, 0).permutation(len(groups))
    order = [index for index in shuffled[np.argsort(rarity[shuffled], kind="stable")] if not is_known[index]]
    fold_of_group = {group: place % count for place, group in enumerate(dict.fromkeys(groups[order].tolist()))}
    fold_of_image = np.array([fold_of_group.get(group, -1) for group in groups.tolist()])

    folds = []
    for number in range(count):
        is_trained = fold_of_image != number
        is_scored = ~is_trained & ~is_known
        if has_class[is_trained].any() and has_class[is_scored].any():
            train = list(itertools.compress(survey.samples, is_trained))
            held_out = list(itertools.compress(survey.samples, is_scored))
            folds.append(Fold(train, spaced_subset(held_out, most_scored)))
    return folds


def train_briefly(pipeline: Pipeline, samples: Sequence[Sample], allowance: Allowance, label: str) -> Trial:
    """Train a copy of the plan's network in this process alone, by the run's own steps. Nothing is written.

    Args:
        pipeline: Gives the plan and the batches.
        samples: The training images to use.
        allowance: How long to train. It must limit the steps.
        label: The text beside the progress bar.
    """
    plan = pipeline.plan
    recipe = plan.recipe
    alone = ProcessGroup(pipeline.device)
    module = copy.deepcopy(plan.module)
    samples = pipeline.usable(samples)
    if not samples:
        return Trial(module.to(pipeline.device).eval(), steps=0)

    state = TrainState(module, recipe, plan.class_shares, alone, plan.own_loss)
    batch_size = recipe.batch // pipeline.world_size
    times = [time.monotonic()]  # of the start, and of each step's end
    step = 0
    done = 0.0
    with closing(pipeline.loader(samples, int(allowance.steps), alone)) as loader, progress_bar(label, 1) as show:
        while done < 1:
            for later_step in range(step, step + loader.prefetch_depth + 1):
                loader.prefetch(later_step, batch_size)
            frozen = done < recipe.frozen_share
            state.step(*loader.batch(step, batch_size), step, done, frozen)
            step += 1
            times.append(time.monotonic())
            done = max(step / allowance.steps, (times[-1] - times[0]) / allowance.seconds)
            show(done, "")
    return Trial(state.averaged, step, float(np.median(np.diff(times))))


def score_trial(pipeline: Pipeline, trial: Trial, samples: Sequence[Sample]) -> Scores:
    """Score a trial's network.

    Args:
        pipeline: The one that it was trained through.
        trial: What `train_briefly` gave.
        samples: Images that it was not trained on.
    """
    model = pipeline.model(trial.module)
    return model_evaluator(model, pipeline.plan.dataset, samples).score(boundary=False)


def pooled(parts: Sequence[Scores]) -> Scores:
    """The scores of several folds as one evaluation of all their images.

    Args:
        parts: Each fold's scores.
    """
    return replace(
        parts[0],
        images=[name for part in parts for name in part.images],
        confusion=np.sum([part.confusion for part in parts], axis=0),
        per_image=np.concatenate([part.per_image for part in parts]),
        unlabelled=sum(part.unlabelled for part in parts),
    )


class CrossValidation:
    """Tries one network on each fold in turn, as far as it is asked to.

    Args:
        pipeline: Gives the plan and the batches.
        folds: The divisions of the images.
        allowance: What each fold's training may use.

    Attributes:
        scores: The scores of each fold so far.
        latest: The latest fold's training.
    """

    def __init__(self, pipeline: Pipeline, folds: Sequence[Fold], allowance: Allowance) -> None:
        self._pipeline = pipeline
        self.folds = folds
        self._allowance = allowance
        self.scores: list[Scores] = []
        self.latest = Trial(pipeline.plan.module, steps=0)

    def run(self, count: int | None = None) -> Scores:
        """The pooled scores of the first folds. Those that have not been tried yet are tried now.

        Args:
            count: How many folds. By default, all.
        """
        for fold in self.folds[len(self.scores) : count]:
            label = f"Trying {self._pipeline.plan.recipe.model}, {len(self.scores) + 1} of {len(self.folds)}"
            self.latest = train_briefly(self._pipeline, fold.train, self._allowance, label)
            self.scores.append(score_trial(self._pipeline, self.latest, fold.held_out))
        return pooled(self.scores[:count])
