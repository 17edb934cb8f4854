"""The training loop."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from intarsia.errors import IntarsiaError
from intarsia.training.batches import Prefetcher
from intarsia.training.checkpointing import Checkpointer, Progress
from intarsia.training.history import HistoryWriter
from intarsia.training.pipelines import Pipeline
from intarsia.training.schedule import Clock, StepBudget, TimeBudget
from intarsia.training.step import TrainState
from intarsia.training.validation import calibrate, validate
from intarsia.utils.console import log, progress_bar

HISTORY_ROWS = 100  # spread over the run, besides one for each validation
STEPS_BETWEEN_CHECKS = 20  # that the loss is finite: each check makes a GPU wait


class Trainer:
    """Takes steps until the budget is used, and validates, logs and saves on the way.

    Args:
        pipeline: Gives the plan, and runs the network when it is scored.
        state: The network and its optimisers.
        loader: The source of batches.
        checkpointer: Writes into the run folder.
        budget: Decides when the run ends.
        clock: The time used so far.
        progress: Where to start from. It is kept up to date.

    Attributes:
        data_seconds: The time spent waiting for batches.
        was_interrupted: Whether Ctrl-C or SIGTERM came, even if the run reached its end all the same.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        state: TrainState,
        *,
        loader: Prefetcher,
        checkpointer: Checkpointer,
        budget: StepBudget | TimeBudget,
        clock: Clock,
        progress: Progress,
    ) -> None:
        plan = pipeline.plan
        self.pipeline = pipeline
        self.has_validation = bool(plan.val)
        self.recipe = plan.recipe
        self.state = state
        self.process_group = state.process_group
        self.loader = loader
        self.checkpointer = checkpointer
        self.budget = budget
        self.clock = clock
        self.progress = progress
        self.data_seconds = 0.0
        self.was_interrupted = False
        self._epoch_crops = plan.epoch_crops
        self._history_writer = HistoryWriter(checkpointer.folder.path)
        self._first_seconds = clock.elapsed()
        self._first_done = progress.done
        self._losses: list[Tensor] = []  # since the history's last row

    def fit(self, should_end: Callable[[Progress], bool] = lambda _: False) -> bool:
        """Train to the end of the budget, or until Ctrl-C or SIGTERM.

        Args:
            should_end: Rank 0 calls it after each new row of the history, and it may end the run there.

        Returns:
            Whether the run reached its end.
        """
        progress = self.progress
        if not progress.next_validation:
            progress.next_validation = self.budget.first_validation
        saved_at = time.monotonic()

        with _stop_requests() as stop, progress_bar("Training", 1, shown=self.process_group.is_rank_zero) as show:
            while progress.done < 1:
                done_before = progress.done
                done = self._train_step()

                # Clocks and signals differ between ranks, so all follow whichever is furthest along.
                is_save_due = time.monotonic() - saved_at >= self.recipe.checkpoint_seconds
                progress.done, should_stop, any_save_due = self.process_group.all_max(
                    [done, stop.is_set(), is_save_due]
                )
                should_validate = progress.done >= min(1, progress.next_validation)
                should_save = bool(should_validate or should_stop or any_save_due)
                should_log = should_validate or int(progress.done * HISTORY_ROWS) > int(done_before * HISTORY_ROWS)

                if should_log or should_save or progress.step % STEPS_BETWEEN_CHECKS == 0:
                    self._require_finite(check_weights=should_save)
                miou = self._validate() if should_validate else None
                if should_log:
                    self._log(miou)
                    is_ended = self.process_group.on_rank_zero(lambda: should_end(progress))
                    if is_ended and not should_save:
                        self._require_finite(check_weights=True)
                    should_stop = should_stop or is_ended
                if should_save or should_stop:
                    progress.seconds = self.clock.elapsed()
                    self.process_group.on_rank_zero(self._save)
                    saved_at = time.monotonic()
                show(progress.done, self._status())
                if should_stop:
                    break
        self.was_interrupted = any(self.process_group.all_max([stop.is_set()]))
        return progress.done >= 1

    def _train_step(self) -> float:
        """Take one step. Returns the share of the run that is then done, as this rank sees it."""
        progress = self.progress
        started = time.monotonic()
        if isinstance(self.budget, TimeBudget):
            self.loader.keep_pace(progress.done)
        for step in range(progress.step, progress.step + self.loader.prefetch_depth + 1):
            self.loader.prefetch(step, self.recipe.batch_size(self.budget.is_frozen(step, progress.done)))

        frozen = self.budget.is_frozen(progress.step, progress.done)
        batch_size = self.recipe.batch_size(frozen)
        inputs, masks = self.loader.batch(progress.step, batch_size)
        self.data_seconds += time.monotonic() - started

        loss = self.state.step(inputs, masks, progress.step, progress.done, frozen)
        self._losses.append(loss)
        progress.step += 1
        progress.crops += batch_size

        if isinstance(self.budget, TimeBudget):
            return self.budget.advance(progress.done, time.monotonic() - started, progress.validation_seconds)
        return self.budget.done_after(progress.step)

    def _require_finite(self, check_weights: bool) -> None:
        """Stop every rank if any has diverged, before that can reach a checkpoint."""
        is_finite = not self._losses or bool(torch.stack(self._losses).isfinite().all())
        if is_finite and check_weights:
            is_finite = self.state.is_finite()
        (has_diverged,) = self.process_group.all_max([not is_finite])
        if has_diverged:
            has_checkpoint = self.checkpointer.folder.checkpoint("last").exists()
            kept = "The last good checkpoint is intact." if has_checkpoint else ""
            raise IntarsiaError(
                f"The loss is not finite (NaN or infinity) by step {self.progress.step}, so training stopped. {kept}\n"
                f"Train again with a learning_rate below {self.recipe.learning_rate:g}, or precision = fp32."
            )

    def _validate(self) -> float:
        """Score the averaged weights, keep them if they are the best, and schedule the next validation."""
        progress = self.progress
        averaged = self.state.averaged
        started = time.monotonic()
        self.process_group.broadcast_buffers(averaged)
        if progress.done >= 1 and self.recipe.calibrate:
            calibrate(averaged, self.pipeline, self.process_group)
        miou = validate(averaged, self.pipeline, self.process_group)
        # A score on training images cannot choose among weights, so there the latest serve.
        if progress.best_miou is None or miou >= progress.best_miou or not self.has_validation:
            progress.best_miou = miou
            if self.has_validation or progress.done >= 1:  # or a run that stops early would serve these old ones
                self.process_group.on_rank_zero(lambda: self.checkpointer.save_best(averaged.state_dict()))

        (progress.validation_seconds,) = self.process_group.all_max([time.monotonic() - started])
        gap = self.budget.validation_gap(progress.validation_seconds)
        progress.next_validation = progress.done + gap
        if progress.next_validation > 1 - gap / 2 or not self.has_validation:  # not worth its time
            progress.next_validation = 1
        return miou

    def _log(self, miou: float | None) -> None:
        """Add a row to the history, and print it if it has a validation score."""
        progress = self.progress
        minutes = self.clock.elapsed() / 60
        epoch = round(progress.crops / self._epoch_crops, 2)
        loss = float(torch.stack(self._losses).mean())
        self._losses.clear()
        row = {
            "step": progress.step,
            "epoch": epoch,
            "minutes": round(minutes, 3),
            "time": time.time(),
            "learning_rate": self.state.learning_rate,
            "loss": round(loss, 5),
            "val_miou": miou if self.has_validation else None,
        }
        progress.history.append(row)
        if miou is not None and self.process_group.is_rank_zero:
            message = "%3.0f%%  epoch %.1f  loss %.3f  %s mIoU %.1f  %.1f min left"
            split = "val" if self.has_validation else "training"
            log.info(message, 100 * progress.done, epoch, loss, split, 100 * miou, self._minutes_left())

    def _minutes_left(self) -> float:
        seconds = self.clock.elapsed()
        if self.recipe.minutes:
            return max(0, self.recipe.minutes - seconds / 60)
        # The pace is that of the steps alone, without what came before them.
        pace = (seconds - self._first_seconds) / (self.progress.done - self._first_done)
        return max(0, pace * (1 - self.progress.done) / 60)

    def _save(self) -> None:
        self.checkpointer.save_last(self.state.state_dict(), self.progress)
        self._history_writer.write(self.progress.history)

    def _status(self) -> str:
        """The text beside the progress bar."""
        parts = []
        if self.progress.history:
            parts.append(f"loss {self.progress.history[-1]['loss']:.3f}")
        if self.progress.best_miou and self.has_validation:
            parts.append(f"best mIoU {100 * self.progress.best_miou:.1f}")
        return "  ".join(parts)


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Make Ctrl-C and SIGTERM ask the loop to save and stop, in place of ending the process mid-step."""
    stop = threading.Event()
    earlier_handlers = {}
    if threading.current_thread() is threading.main_thread():  # no other thread may set handlers
        for number in (signal.SIGINT, signal.SIGTERM):
            earlier_handlers[number] = signal.signal(number, lambda *_: stop.set())
    try:
        yield stop
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
