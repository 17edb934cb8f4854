"""What comes before a new run's first step: measuring what its labels can teach, and teaching where that helps."""

import math
import time
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from intarsia.errors import DownloadError
from intarsia.training.distributed import ProcessGroup
from intarsia.training.few_labels.defaults import FEWEST_TAUGHT_STEPS
from intarsia.training.few_labels.findings import Estimate, Findings
from intarsia.training.few_labels.labelling import Lesson, label_images
from intarsia.training.few_labels.trials import MOST_SCORED, CrossValidation, Fold, make_folds, train_briefly
from intarsia.training.few_labels.unlabelled import Candidate, choose_candidates
from intarsia.training.pipelines import Allowance, Pipeline, open_pipeline
from intarsia.training.plan import Plan
from intarsia.training.planning import teacher_plan
from intarsia.training.recipe import NO_TEACHER
from intarsia.utils.console import log, percent, silenced
from intarsia.utils.sequences import spaced_subset

# Shares of the run.
PROBE_SHARE = 0.03  # at most, for timing a step
TRIALS_SHARE = 0.2  # for all folds of the run's own network
READING_SHARE = 0.03  # for a first look at the unlabelled images
GUARDING_SHARE = 0.1  # at most, for comparing them with the held-out images
TEACHER_FEATURES_SHARE = 0.13  # of which `Pipeline.fill` takes its usual part
TEACHER_TRIALS_SHARE = 0.04
TEACHER_SHARE = 0.05
LABELLING_SHARE = 0.15

PROBE_STEPS = 9
FEWEST_STEPS = 50  # of a trial, for its score to mean anything
TELLING_STEPS = 100  # of a trial: a timed run tries fewer folds before it shortens them further
TRIAL_STEPS = 400  # more change a score little, where labels are few
TEACHER_STEPS = 1000
TEACHER_FOLDS = 3

# How many images are labelled for a run that the clock does not decide.
STEPS_AN_IMAGE = 4
FEWEST_IMAGES = 32

# By how much the teacher's score must lead. A short training understates the run's own network, so the same again is
# asked for each halving of its steps below TRIAL_STEPS.
LEAST_LEAD = 0.03
CLEAR_MARGIN = 0.05  # beyond that lead, after which no further fold is tried
FEWEST_COMPARED = 3  # images


@dataclass
class Preparation:
    """What a run starts with, beside its plan.

    Args:
        findings: What was measured and done.
        lessons: The masks that a teacher made.
    """

    findings: Findings = field(default_factory=Findings)
    lessons: list[Lesson] = field(default_factory=list)

    def note(self, sentence: str) -> None:
        """Tell the user now, and again in the report.

        Args:
            sentence: What was done.
        """
        log.info("%s", sentence)
        self.findings.notes.append(sentence)


def prepare(pipeline: Pipeline, allowance: Allowance, folder: Path) -> Preparation:
    """Cross-validate and teach, as far as the recipe asks for them. One process does it, and writes nothing.

    Args:
        pipeline: That of the run, already filled.
        allowance: What is left for the whole run.
        folder: A folder on the disk that takes the teacher's features where memory cannot.
    """
    plan = pipeline.plan
    preparation = Preparation()
    has_teacher = plan.recipe.teacher not in (None, NO_TEACHER)
    if not has_teacher and not plan.recipe.trial_folds:
        return preparation

    most_folds = None
    if plan.recipe.minutes:  # on a slow or busy machine, trials would mean nothing and starve the run itself
        steps = _affordable_steps(pipeline, allowance)
        most_folds = max(1, int(TRIALS_SHARE * steps / TELLING_STEPS))
        if has_teacher and steps < FEWEST_TAUGHT_STEPS:
            has_teacher = False
            preparation.note(f"There is time for only about {steps} steps, which is too few to try a teacher.")
        if plan.recipe.trial_folds and TRIALS_SHARE * steps < FEWEST_STEPS:
            preparation.note(f"There is time for only about {steps} steps, which is too few to cross-validate.")
            return preparation

    def own_trials(folds: list[Fold], parts: int) -> CrossValidation:
        return CrossValidation(pipeline, folds, allowance.share(TRIALS_SHARE / parts, FEWEST_STEPS, TRIAL_STEPS))

    all_folds = []
    if plan.recipe.trial_folds or (has_teacher and not plan.val):
        all_folds = make_folds(plan, plan.recipe.trial_folds or TEACHER_FOLDS, plan.inherited_images)
        if not all_folds:
            preparation.note("No labelled image can be left out to measure a score on, or to test a teacher.")
    folds = all_folds[:most_folds]
    on_folds = own_trials(folds, parts=max(1, len(folds)))

    if has_teacher and plan.val:
        validation = Fold(plan.train, spaced_subset(plan.monitored_samples, MOST_SCORED))
        _try_teaching(pipeline, own_trials([validation], parts=2), allowance, folder, preparation)
    elif has_teacher and folds:
        _try_teaching(pipeline, on_folds, allowance, folder, preparation)

    if plan.recipe.trial_folds and folds and not preparation.findings.estimate:
        preparation.findings.estimate = Estimate.of(on_folds.run())
        extent = "" if folds == all_folds else f", of which there was time for {len(folds)},"
        preparation.note(
            f"Cross-validation in {len(all_folds)} folds{extent} gives {preparation.findings.estimate}. Each trained "
            f"for only {on_folds.latest.steps} steps on a part of the labels, so the final model is likely better."
        )
    return preparation


def _affordable_steps(pipeline: Pipeline, allowance: Allowance) -> int:
    """How many steps this machine would take in a timed run's whole allowance."""
    probe = Allowance(PROBE_STEPS, PROBE_SHARE * allowance.seconds)
    trial = train_briefly(pipeline, pipeline.plan.train, probe, "Timing a step")
    return int(allowance.seconds / trial.step_seconds)


def _try_teaching(
    pipeline: Pipeline,
    own: CrossValidation,
    allowance: Allowance,
    folder: Path,
    preparation: Preparation,
) -> None:
    """Let a teacher label the unlabelled images, provided that it beats the run's own network on the labelled ones."""
    plan = pipeline.plan
    folds = own.folds
    candidates = _find_candidates(plan, allowance, preparation)
    if not candidates:
        return
    alone = ProcessGroup(pipeline.device)
    try:
        with silenced(log.name):
            its_plan = teacher_plan(plan, len(candidates), alone)
    except DownloadError as error:
        log.warning("%s", error)
        preparation.note("The teacher could not be downloaded, so the model learns from the labels alone.")
        return

    with closing(open_pipeline(its_plan, alone, folder)) as teacher:
        teacher.fill(allowance.share(TEACHER_FEATURES_SHARE, FEWEST_STEPS))
        whole_training = allowance.share(TEACHER_SHARE, TEACHER_STEPS, TEACHER_STEPS)
        has_all_labels = bool(plan.val)  # so its trial is the teacher itself
        one_trial = allowance.share(TEACHER_TRIALS_SHARE / len(folds), TRIAL_STEPS, TRIAL_STEPS)
        trials = CrossValidation(teacher, folds, whole_training if has_all_labels else one_trial)
        if not _teacher_leads(trials, own, preparation):
            return
        if not plan.val:
            preparation.findings.estimate = Estimate.of(trials.run())
        trial = trials.latest if has_all_labels else train_briefly(teacher, plan.train, whole_training, "Teacher")
        started = time.monotonic()
        model = teacher.model(trial.module, once=True)
        preparation.lessons = label_images(model, candidates, plan, LABELLING_SHARE * allowance.seconds)

    num_images = len({lesson.digest for lesson in preparation.lessons})
    seconds = time.monotonic() - started
    preparation.note(
        f"The teacher labelled {num_images} image(s) in {seconds:.0f} s, and the model learns from them too. "
        "Its masks are in the run's taught/ folder."
    )


def _find_candidates(plan: Plan, allowance: Allowance, preparation: Preparation) -> list[Candidate]:
    most = max(FEWEST_IMAGES, allowance.steps / STEPS_AN_IMAGE)
    seconds = allowance.seconds
    try:
        candidates, num_left_out = choose_candidates(plan, most, READING_SHARE * seconds, GUARDING_SHARE * seconds)
    except TimeoutError:
        preparation.note(
            "There is no time to read all the validation and test images, whose copies must not be taught from, so "
            "the model learns from the labels alone. Give more --minutes."
        )
        return []
    if num_left_out:
        preparation.note(
            f"{num_left_out} unlabelled image(s) are not taught from: they are validation or test images, or "
            "near-copies of one."
        )
    return candidates


def _teacher_leads(teacher: CrossValidation, own: CrossValidation, preparation: Preparation) -> bool:
    """Compare the two on the same images, fold by fold until the answer is clear."""
    for count in range(1, len(own.folds) + 1):
        scores = teacher.run(count)
        teacher_score = scores.headline.value
        own_score = own.run(count).headline.value
        halvings = math.log2(TRIAL_STEPS / max(1, own.latest.steps))
        margin = teacher_score - own_score - LEAST_LEAD * (1 + halvings)
        if margin >= CLEAR_MARGIN and len(scores.images) >= FEWEST_COMPARED:
            break
    preparation.findings = replace(preparation.findings, teacher_score=teacher_score, own_score=own_score)
    leads = margin >= 0
    preparation.note(
        f"After short trainings, on {len(scores.images)} labelled image(s) that neither had seen, a dinov2 teacher "
        f"reached {scores.headline}, and this network {percent(own_score)}."
        + ("" if leads else " That is no clear lead, so the model learns from the labels alone.")
    )
    return leads
