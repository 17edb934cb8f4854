"""Losses. Void pixels give no gradient in any of them, and a batch of only void gives zero."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from intarsia.classes import VOID
from intarsia.training.recipe import Recipe

TINY = 1e-12


class Loss(nn.Module):
    """The recipe's weighted sum of losses, from one softmax. `shares` is each class's part of the labelled pixels."""

    weights: Tensor
    balance: Tensor

    def __init__(self, recipe: Recipe, shares: Sequence[float]) -> None:
        super().__init__()
        self.terms, self.gamma, self.auxiliary_weight = recipe.loss, recipe.focal_gamma, recipe.auxiliary_weight
        weights = recipe.class_weights if isinstance(recipe.class_weights, tuple) else [1.0] * len(shares)
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32))
        self.register_buffer("balance", 1 - torch.tensor(shares, dtype=torch.float32))

    def forward(self, outputs: Sequence[Tensor], target: Tensor) -> Tensor:
        main, *auxiliary = (logits.float().contiguous() for logits in outputs)
        if main.shape[-2:] != target.shape[-2:]:
            main = functional.interpolate(main, target.shape[-2:], mode="bilinear")
        total = self.of(main, target)
        for logits in auxiliary:
            coarse = functional.interpolate(target[:, None].float(), logits.shape[-2:], mode="nearest-exact")
            total = total + self.auxiliary_weight * self.of(logits, coarse[:, 0])
        return total

    def of(self, logits: Tensor, target: Tensor) -> Tensor:
        labelled = (target != VOID).float()
        target = target.long() * labelled.long()
        log_p = logits.log_softmax(1)
        log_truth = log_p.gather(1, target[:, None])[:, 0]
        weights = self.weights[target] * labelled
        total = logits.new_zeros(())
        for name, factor in self.terms.items():
            if name == "dice":
                term = _dice(log_p.exp(), log_truth.exp(), target, labelled)
            elif name == "balanced-ce":
                term = -(self.balance[target] * labelled * log_truth).sum() / labelled.sum().clamp(min=1)
            else:
                focus = (1 - log_truth.exp()).clamp(min=TINY) ** self.gamma if name == "focal" else 1
                term = -(weights * focus * log_truth).sum() / weights.sum().clamp(min=TINY)
            total = total + factor * term
        return total


def _dice(p: Tensor, p_truth: Tensor, target: Tensor, labelled: Tensor) -> Tensor:
    """One minus the soft Dice score, averaged over the classes that the batch holds."""
    zeros, index = p.new_zeros(p.shape[1]), target.flatten()
    both = zeros.scatter_add(0, index, (p_truth * labelled).flatten())
    truth = zeros.scatter_add(0, index, labelled.flatten())
    predicted = (p * labelled[:, None]).sum((0, 2, 3))
    present = truth > 0
    return ((1 - 2 * both / (truth + predicted).clamp(min=TINY)) * present).sum() / present.sum().clamp(min=1)
