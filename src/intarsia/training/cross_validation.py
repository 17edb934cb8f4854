"""`--folds`: a whole training for each fold, each in a run folder of its own, before the run's own training."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from intarsia.data.dataset import Dataset
from intarsia.evaluation.evaluator import model_evaluator
from intarsia.evaluation.metrics import Scores
from intarsia.inference.predictor import load
from intarsia.models.own_module import OwnModule
from intarsia.storage.run_folder import RunFolder
from intarsia.training.callbacks import Callbacks
from intarsia.training.distributed import ProcessGroup
from intarsia.training.folds import FoldScores, fold_dataset
from intarsia.training.given_module import GivenModule
from intarsia.training.out_folder import claim_folder
from intarsia.training.plan import Plan
from intarsia.training.request import Request
from intarsia.training.run import Run
from intarsia.training.schedule import Clock
from intarsia.utils.console import log, percent

FOLDS_FOLDER = "folds"


def cross_validate(
    plan: Plan, request: Request, process_group: ProcessGroup, run_job: Callable[..., Run]
) -> FoldScores | None:
    """Train and score the folds that have not been yet, and add the result to the plan's findings.

    Args:
        plan: The run's own plan, whose network has its starting weights until every fold has been scored.
        request: What the user asked of the run. Its clock is given back the folds' share of the time.
        process_group: This process's device and rank.
        run_job: `job.run_job`.

    Returns:
        The scores, or None after Ctrl-C or SIGTERM.
    """
    folder = request.folder.path / FOLDS_FOLDER
    folds = process_group.on_rank_zero(lambda: FoldScores.read(folder))
    if folds is None:
        began = time.monotonic()
        scores = _score_folds(plan, request, process_group, run_job)
        if scores is None:
            return None
        their_share = len(scores) * 60 * (plan.recipe.minutes or float("inf"))
        request.clock.started += min(time.monotonic() - began, their_share)
        folds = FoldScores.of(scores)
        process_group.on_rank_zero(lambda: folds.write(folder))
    notes = [*plan.findings.notes, f"Cross-validation gives {folds}."]
    plan.findings = replace(plan.findings, estimate=folds.estimate, notes=notes)
    return folds


def _score_folds(
    plan: Plan, request: Request, process_group: ProcessGroup, run_job: Callable[..., Run]
) -> list[Scores] | None:
    assert plan.division
    scores = []
    started = time.monotonic()
    for number, held_out in enumerate(plan.division.held_out, start=1):
        log.info("Fold %d of %d holds out %d image(s).", number, len(plan.division.held_out), len(held_out))
        dataset = fold_dataset(plan.dataset, held_out)
        fold = Request(
            RunFolder(request.folder.path / FOLDS_FOLDER / str(number)),
            Clock(started),
            plan.division.fields,
            module=_starting_module(plan),
            loss=request.loss,
            callbacks=Callbacks(request.callbacks.functions, fold=number),
        )
        if not _train_fold(fold, dataset, process_group, run_job):
            return None
        started = time.monotonic()  # scoring this fold comes out of the next training's time
        scores.append(_score_fold(fold.folder, dataset, held_out, process_group))
        log.info("Fold %d has a held-out mIoU of %s.", number, percent(scores[-1].miou))
    return scores


def _starting_module(plan: Plan) -> GivenModule | None:
    """The run's own copy, since the one that is given to a resumed run may have been trained meanwhile."""
    assert plan.division
    network = plan.module.network
    return GivenModule(network.module, plan.division.normalisation) if isinstance(network, OwnModule) else None


def _train_fold(fold: Request, dataset: Dataset, process_group: ProcessGroup, run_job: Callable[..., Run]) -> bool:
    """Returns False after Ctrl-C or SIGTERM."""
    report = fold.folder.path / "report/report.html"  # left by a training that has ended, or that a callback stopped
    if process_group.on_rank_zero(report.exists):
        return True
    with ExitStack() as locks:
        record = process_group.on_rank_zero(lambda: claim_folder(fold.folder, fold.folder.path.exists(), locks))
        return not run_job(fold, lambda: dataset, record, process_group, locks).interrupted


def _score_fold(folder: RunFolder, dataset: Dataset, held_out: list[str], process_group: ProcessGroup) -> Scores:
    """Only the fold's images are scored, and never the dataset's own test images."""
    names = set(held_out)
    samples = [sample for sample in dataset.samples if sample.name in names]
    device = str(process_group.device)
    return process_group.on_rank_zero(
        lambda: model_evaluator(load(folder.path, device=device), dataset, samples).score(boundary=False)
    )
