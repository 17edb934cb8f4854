"""How far a run has come, by steps or by the clock, and the learning rate at that point."""

import math
import time
from dataclasses import dataclass

from intarsia.training.recipe import Recipe

POLY_POWER = 0.9
FINAL_SHARE = 0.01  # of the peak rate, where cosine and step decay end
DECAY_STEPS = 10


def rate_factor(recipe: Recipe, progress: float) -> float:
    if progress < recipe.warmup:
        return 0.1 + 0.9 * progress / recipe.warmup
    done = min(1, (progress - recipe.warmup) / (1 - recipe.warmup))
    if recipe.schedule == "poly":
        return (1 - done) ** POLY_POWER
    if recipe.schedule == "cosine":
        return FINAL_SHARE + (1 - FINAL_SHARE) * (1 + math.cos(math.pi * done)) / 2
    return FINAL_SHARE ** (min(int(done * DECAY_STEPS), DECAY_STEPS - 1) / (DECAY_STEPS - 1))


class StepBudget:
    """`--epochs`: everything follows from the step, so a resumed run repeats an unbroken one."""

    def __init__(self, recipe: Recipe, epoch_crops: int) -> None:
        assert recipe.epochs and recipe.batch
        crops, self._frozen_share = recipe.epochs * epoch_crops, recipe.frozen_share
        self._frozen_steps = math.ceil(crops * recipe.frozen_share / (recipe.frozen_batch or recipe.batch))
        self.steps = self._frozen_steps + math.ceil(crops * (1 - recipe.frozen_share) / recipe.batch)

    def progress(self, step: int) -> float:
        if step < self._frozen_steps:
            return self._frozen_share * step / self._frozen_steps
        return 1 - (1 - self._frozen_share) * (self.steps - step) / (self.steps - self._frozen_steps)

    def is_frozen(self, step: int) -> bool:
        return step < self._frozen_steps


@dataclass
class Clock:
    """`--minutes`: the time that the whole command has used, over all of its attempts."""

    started: float
    earlier: float = 0

    def elapsed(self) -> float:
        return self.earlier + time.monotonic() - self.started


def timed_progress(before: float, step_seconds: float, seconds_left: float) -> float:
    """Spread what is left of the schedule evenly over the time that is left."""
    return 1 if seconds_left <= 0 else before + (1 - before) * step_seconds / (step_seconds + seconds_left)
