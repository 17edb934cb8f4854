"""The learning rate's schedules."""

import pytest
import torch
from doubles import plan_for

from intarsia.training.recipe import Recipe
from intarsia.training.schedule import rate_factor


@pytest.mark.parametrize("schedule", ["poly", "cosine", "step"])
def test_schedules_agree_with_torchs(schedule):
    optimiser = torch.optim.SGD([torch.zeros(1)], 1)
    oracle = {
        "poly": lambda: torch.optim.lr_scheduler.PolynomialLR(optimiser, 40, 0.9),
        "cosine": lambda: torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 40, 0.01),
        "step": lambda: torch.optim.lr_scheduler.StepLR(optimiser, 4, 0.01 ** (1 / 9)),
    }[schedule]()
    for step in range(40):
        ours = rate_factor(Recipe(schedule=schedule, warmup=0), step / 40 + 1e-12)
        assert ours == pytest.approx(oracle.get_last_lr()[0])
        optimiser.step()
        oracle.step()


def test_a_timed_run_plans_for_the_cost_of_its_network(data):
    light, large = (plan_for(data, model="segnet-residual", minutes=0.05, options={"width": w}) for w in (4, 64))
    assert light.cost == 1
    assert large.cost > 30
    assert large.recipe.scale <= light.recipe.scale
    assert len(large.calibration_samples) < len(light.calibration_samples)
