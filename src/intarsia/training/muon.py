"""Muon (Jordan et al., 2024) for convolutions.

PyTorch's Muon takes no convolutions. timm's always orthogonalises in bfloat16, so it would change the weights of a
float32 run, and in bfloat16 it measures no faster than this one.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # the coefficients of x, x³ and x⁵
ITERATIONS = 3
UPDATE_SIZE = 0.3  # the RMS of an update at a rate of 1, which is about Adam's, so that one rate serves both


class Muon(Optimizer):
    """Nesterov momentum, with each update made nearly orthogonal. A step overwrites the gradients.

    Args:
        groups: Convolutions' weights, or groups of them.
        learning_rate: The learning rate.
        momentum: The decay of the gradients' moving average.
        dtype: The type in which updates are orthogonalised.
    """

    def __init__(self, groups: Iterable[Any], learning_rate: float, momentum: float, dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": learning_rate, "momentum": momentum, "weight_decay": 0})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every weight that has a gradient."""
        for group in self.param_groups:
            by_shape = defaultdict(list)  # weights of equal shape are one batch of matrices
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._update(weights, group["lr"], group["momentum"], group["weight_decay"])

    def _update(self, weights: list[Any], learning_rate: float, momentum: float, weight_decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        gradients = [weight.grad for weight in weights]
        averages = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(averages, gradients, 1 - momentum)
        torch._foreach_lerp_(gradients, averages, momentum)  # Nesterov's look ahead

        # Each weight is a matrix with a row for each output channel, flattened channels last, as it lies in memory.
        channels_last = torch.stack([gradient.permute(0, 2, 3, 1) for gradient in gradients])
        matrices = orthogonalised(channels_last.flatten(2).to(self.dtype)).float()
        updates = matrices.view_as(channels_last).permute(0, 1, 4, 2, 3).unbind()

        gain = UPDATE_SIZE * math.sqrt(max(matrices.shape[1:]))
        torch._foreach_mul_(weights, 1 - learning_rate * weight_decay)
        torch._foreach_add_(weights, updates, alpha=-learning_rate * gain)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Push matrices' singular values towards 1, by Newton-Schulz iterations.

    Args:
        matrices: A batch of them, as (N, rows, columns).
    """
    linear, cubic, quintic = NEWTON_SCHULZ
    is_tall = matrices.shape[1] > matrices.shape[2]
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(ITERATIONS):
        gram = matrices.mT @ matrices if is_tall else matrices @ matrices.mT  # the smaller of the two
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        if is_tall:
            matrices = torch.baddbmm(matrices, matrices, factor, beta=linear)
        else:
            matrices = torch.baddbmm(matrices, factor, matrices, beta=linear)
    return matrices
