"""One training, from its plan to its run folder. A cross-validation runs one for each fold first."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from intarsia.data.dataset import Dataset
from intarsia.errors import IntarsiaError
from intarsia.storage.checkpoint import WEIGHTS, Checkpoint
from intarsia.storage.run_folder import RunFolder
from intarsia.storage.tracing.graph import traced_graph
from intarsia.training.checkpointing import Checkpointer, Progress
from intarsia.training.cross_validation import cross_validate
from intarsia.training.distributed import ProcessGroup
from intarsia.training.few_labels.preparation import prepare
from intarsia.training.few_labels.taught import taught_dataset
from intarsia.training.folds import divide
from intarsia.training.losses import own_loss_for
from intarsia.training.out_folder import start_folder
from intarsia.training.pipelines import Allowance, CachedPipeline, Pipeline, open_pipeline
from intarsia.training.plan import Division, Plan
from intarsia.training.planning import new_plan, read_request
from intarsia.training.preflight import require_memory, require_trainable
from intarsia.training.request import Request
from intarsia.training.resuming import resumed_plan
from intarsia.training.run import Run
from intarsia.training.schedule import Clock, make_budget
from intarsia.training.step import TrainState
from intarsia.training.trainer import Trainer
from intarsia.training.validation import report_run, validate
from intarsia.training.verdict import unseen_classes, weak_learning
from intarsia.utils.console import log

LEAST_SECONDS = 0.1  # that count as left, in a run that is already late


def run_job(
    request: Request,
    read_data: Callable[[], Dataset],
    record: dict[str, Any] | None,
    process_group: ProcessGroup,
    locks: ExitStack,
) -> Run:
    """Plan a training or restore its plan, and carry it out.

    Args:
        request: What the user asked for.
        read_data: Opens the data, which is put off until the request has been checked.
        record: The record of the run to resume, or None for a new one.
        process_group: This process's device and rank.
        locks: Holds the folder's lock until the training ends.
    """
    folder = request.folder
    clock = request.clock
    if record:
        plan = resumed_plan(folder, record, read_data(), request.own_fields(record), request.module)
    else:
        recipe, source = read_request(request.own_fields(), request.module)
        plan = new_plan(read_data(), recipe, source, process_group, request.module)
        if recipe.folds and not request.is_fold:
            plan.division = Division(
                held_out=divide(plan, recipe.folds, request.groups),
                fields=recipe.model_dump(mode="json", exclude_unset=True),
                normalisation=request.module.stored_normalisation() if request.module else None,
            )
    plan.own_loss = own_loss_for(plan.recipe, request.loss, plan.card, process_group.device)

    _check_plan(plan, process_group)
    with closing(open_pipeline(plan, process_group, folder.path)) as pipeline:
        checkpoint = None
        if record:
            checkpoint = _recover(pipeline, folder, clock, process_group)
        else:
            _begin(pipeline, folder, clock, process_group, locks)
        folds = cross_validate(plan, request, process_group, run_job) if plan.division else None
        if plan.division and folds is None:
            return Run(folder.path, miou=None, finished=False, history=[], data_wait=0, interrupted=True)
        return replace(_train_plan(pipeline, request, checkpoint, process_group), folds=folds)


def _check_plan(plan: Plan, process_group: ProcessGroup) -> None:
    require_trainable(plan.card, plan.recipe, process_group)
    if process_group.device.type == "cpu":
        require_memory(plan.module, plan.recipe, process_group.world_size)
    traced_graph(plan.card)  # so that a network that cannot be exported wastes no training


def _time_left(plan: Plan, clock: Clock) -> Allowance:
    if plan.recipe.minutes:
        return Allowance(seconds=max(LEAST_SECONDS, 60 * plan.recipe.minutes - clock.elapsed()))
    return Allowance(steps=make_budget(plan.recipe, plan.epoch_crops, clock).total_steps or 1)


def _begin(pipeline: Pipeline, folder: RunFolder, clock: Clock, process_group: ProcessGroup, locks: ExitStack) -> None:
    """Do all that comes before a new run's first step, add its results to the plan, and write the run folder."""
    plan = pipeline.plan
    views = pipeline.fill(_time_left(plan, clock))
    preparation = process_group.on_rank_zero(lambda: prepare(pipeline, _time_left(plan, clock), folder.path))
    lessons = preparation.lessons
    plan.findings = replace(preparation.findings, views=views)
    plan.taught = [lesson.image for lesson in lessons]
    provenance = plan.card.provenance.including(trained_on=(lesson.digest for lesson in lessons), validated_on=())
    plan.card = replace(plan.card, provenance=provenance)
    process_group.on_rank_zero(lambda: start_folder(folder, plan, [lesson.png for lesson in lessons], locks))


def _recover(pipeline: Pipeline, folder: RunFolder, clock: Clock, process_group: ProcessGroup) -> Checkpoint | None:
    """The checkpoint to resume from, if any. The plan's network gets its weights, or else the starting ones."""
    plan = pipeline.plan
    checkpointer = Checkpointer(folder, plan.card)
    checkpoint = process_group.on_rank_zero(checkpointer.load_latest)
    if checkpoint:
        process_group.on_rank_zero(checkpointer.export_best)  # format 1 left the model of an earlier stop in place

    start = checkpoint or process_group.on_rank_zero(checkpointer.load_start)
    if start:
        weights = start.groups[WEIGHTS]
    else:  # they follow from the seed
        recipe, source = read_request(plan.recipe.model_dump())
        weights = new_plan(plan.dataset, recipe, source, process_group).module.state_dict()
    try:
        plan.module.load_state_dict(weights)
    except RuntimeError as error:  # only a user's own module can differ from the one that the run began with
        raise IntarsiaError(f"The module is not the one that {folder.path} began with. {error}") from None

    began = time.monotonic()
    pipeline.fill(Allowance(), plan.findings.views)
    clock.started += time.monotonic() - began  # the first attempt has paid for that already
    return checkpoint


def _train_plan(
    pipeline: Pipeline, request: Request, checkpoint: Checkpoint | None, process_group: ProcessGroup
) -> Run:
    """Train from the start or from a checkpoint, and then export, judge and report."""
    plan = pipeline.plan
    folder = request.folder
    clock = request.clock
    shortfalls = unseen_classes(plan.card.classes.names, plan.train_pixels)
    for shortfall in shortfalls:  # said at once, while stopping to mend the labels costs little
        log.warning("%s %s", shortfall.cause, shortfall.remedy)

    state = TrainState(plan.module, plan.recipe, plan.class_shares, process_group, plan.own_loss)
    progress = Progress()
    if checkpoint:
        state.load_state_dict(checkpoint.groups)
        progress = Progress.from_json(checkpoint.progress)
        clock.earlier = progress.seconds
        log.info("Resuming at step %d, %.0f%% done.", progress.step, 100 * progress.done)

    if isinstance(pipeline, CachedPipeline):
        # The first validation computes features, so its time would mislead a timed run about how long its end takes.
        validate(state.averaged, pipeline, process_group)

    checkpointer = Checkpointer(folder, plan.card)
    budget = make_budget(plan.recipe, plan.epoch_crops, clock)
    taught = taught_dataset(plan.dataset, plan.taught, folder)
    with closing(pipeline.loader(plan.train, budget.total_steps, process_group, taught)) as loader:
        trainer = Trainer(
            pipeline, state, loader=loader, checkpointer=checkpointer, budget=budget, clock=clock, progress=progress
        )
        began = time.monotonic()
        finished = trainer.fit(request.callbacks)
        loop_seconds = time.monotonic() - began

    monitored_pixels = plan.dataset.count_table(plan.monitored_samples).sum(axis=0)
    split = "validation" if plan.val else "training"
    served_miou = progress.best_miou
    if not finished and not plan.val:  # such a run serves its latest weights, and scored only early ones
        served_miou = validate(state.averaged, pipeline, process_group)
    shortfalls += weak_learning(progress.step, served_miou, monitored_pixels, split)
    causes = tuple(shortfall.cause for shortfall in shortfalls)
    process_group.on_rank_zero(checkpointer.export_best)
    score = None
    cautions: list[str] = []
    (is_stopped_by_callback,) = process_group.all_max([request.callbacks.has_stopped])
    if finished or is_stopped_by_callback:
        score, cautions = process_group.on_rank_zero(lambda: report_run(pipeline, folder, progress, causes))
    if finished and shortfalls:
        details = "".join(f"\n  {shortfall.cause} {shortfall.remedy}" for shortfall in shortfalls)
        subject = f"Fold {request.callbacks.fold}" if request.is_fold else "This run"
        log.warning("%s has not learnt its task.%s", subject, details)

    estimate = plan.estimate
    cross_validated_miou = estimate.miou if estimate else None
    validation_miou = score.miou if score and progress.best_miou is None else progress.best_miou
    return Run(
        path=folder.path,
        miou=validation_miou if plan.val else cross_validated_miou,
        finished=finished,
        history=progress.history,
        data_wait=trainer.data_seconds / max(1e-9, loop_seconds),
        shortfalls=causes,
        score=score,
        cross_validated=estimate is not None,
        taught=len({(image.file, image.page) for image in plan.taught}),
        notes=tuple(plan.findings.notes),
        cautions=tuple(cautions),
        interrupted=trainer.was_interrupted,
    )
