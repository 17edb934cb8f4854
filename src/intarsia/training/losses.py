"""Losses. Void pixels give no gradient in any of them, and a batch of only void gives zero."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from intarsia.classes import VOID
from intarsia.errors import IntarsiaError
from intarsia.storage.card import OWN_MODULE, Card
from intarsia.training.recipe import OWN_LOSS, Recipe, ResolvedRecipe

EPSILON = 1e-12
CERTAIN_LOGIT = 12.0  # a probability within 0.00001 of 0 or 1
BORDER_WEIGHT = 3.0  # of a border pixel: one gap in a border leaves two objects joined

LossFunction = Callable[[Tensor, Tensor], Tensor]  # of (N, classes, H, W) logits and (N, H, W) classes


class Loss(nn.Module):
    """The recipe's weighted sum of losses, all from one softmax.

    Args:
        recipe: Names the terms and their weights.
        class_shares: Each class's share of the labelled training pixels.
        own_loss: What `own_loss_for` gave.
    """

    class_weights: Tensor
    balance_weights: Tensor

    def __init__(self, recipe: Recipe, class_shares: Sequence[float], own_loss: LossFunction | None = None) -> None:
        super().__init__()
        self.own_loss = own_loss
        self.num_classes = len(class_shares)
        self.terms = recipe.loss
        self.focal_gamma = recipe.focal_gamma
        self.auxiliary_weight = recipe.auxiliary_weight
        weights = recipe.class_weights if isinstance(recipe.class_weights, tuple) else [1.0] * len(class_shares)
        self.register_buffer("class_weights", torch.tensor(weights, dtype=torch.float32))
        self.register_buffer("balance_weights", 1 - torch.tensor(class_shares, dtype=torch.float32))

    def forward(self, outputs: Sequence[Tensor], target: Tensor) -> Tensor:
        """The loss of a batch.

        Args:
            outputs: The main logits, which are resized to the target, and then any auxiliary logits, to which the
                target is resized. Each is (N, outputs, H, W).
            target: The true classes, as (N, H, W). For a network that learns borders it is (N, H, W, 2), where the
                second plane is what `border_target` gives.
        """
        borders = None
        if target.ndim == 4:
            target, borders = target.unbind(dim=3)
        main, *auxiliary = (logits.float().contiguous() for logits in outputs)
        if main.shape[-2:] != target.shape[-2:]:
            main = functional.interpolate(main, target.shape[-2:], mode="bilinear")
        total = self._sum_of_terms(main, target)
        if borders is not None:
            total = total + _border_loss(main[:, -1], borders)
        for logits in auxiliary:
            coarse = functional.interpolate(target.unsqueeze(1).float(), logits.shape[-2:], mode="nearest-exact")
            total = total + self.auxiliary_weight * self._sum_of_terms(logits, coarse.squeeze(1))
        return total

    def _sum_of_terms(self, logits: Tensor, target: Tensor) -> Tensor:
        if self.own_loss and OWN_LOSS in self.terms:
            own_term = self.terms[OWN_LOSS] * self.own_loss(logits[:, : self.num_classes], target.long())
            return own_term if len(self.terms) == 1 else own_term + self._named_terms(logits, target)
        return self._named_terms(logits, target)

    def _named_terms(self, logits: Tensor, target: Tensor) -> Tensor:
        is_labelled = target != VOID
        labelled = is_labelled.float()
        target = torch.where(is_labelled, target.long(), 0)  # any valid index will do, since its weight is zero
        log_probs = logits[:, : self.num_classes].log_softmax(1)
        true_log_probs = log_probs.gather(1, target.unsqueeze(1)).squeeze(1)
        pixel_weights = self.class_weights[target] * labelled
        total_weight = pixel_weights.sum().clamp(min=EPSILON)

        total = logits.new_zeros(())
        for name, factor in self.terms.items():
            if name == OWN_LOSS:
                continue
            if name == "ce":
                term = -(pixel_weights * true_log_probs).sum() / total_weight
            elif name == "focal":
                focus = (1 - true_log_probs.exp()).clamp(min=EPSILON) ** self.focal_gamma
                term = -(pixel_weights * focus * true_log_probs).sum() / total_weight
            elif name == "balanced-ce":
                term = -(self.balance_weights[target] * labelled * true_log_probs).sum() / labelled.sum().clamp(min=1)
            else:
                term = _dice_loss(log_probs.exp(), true_log_probs.exp(), target, labelled)
            total = total + factor * term
        return total


class OwnLoss(nn.Module):
    """A user's loss function, which need know nothing of void.

    Args:
        function: If it has an `ignore_index`, void pixels get that value. Otherwise they get the class that is
            predicted there, and constant logits that are certain of it, so they add no error and no gradient.
        has_one_logit: Whether the network's module gives one logit for two classes, as the function then expects.
            Its target is then floats of the same shape, as binary losses take.
    """

    def __init__(self, function: LossFunction, has_one_logit: bool) -> None:
        super().__init__()
        self.function = function
        self.has_one_logit = has_one_logit

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """The loss, as a single number.

        Args:
            logits: (N, classes, H, W).
            target: (N, H, W) classes and VOID, as int64.
        """
        is_void = target == VOID
        if is_void.all():  # many losses give NaN for this
            return 0 * logits.sum()
        predicted = logits.argmax(dim=1)
        ignore_index = getattr(self.function, "ignore_index", None)
        if ignore_index is None:
            certain = torch.full_like(logits, -CERTAIN_LOGIT).scatter(1, predicted.unsqueeze(1), CERTAIN_LOGIT)
            logits = torch.where(is_void.unsqueeze(1), certain, logits)
        target = torch.where(is_void, predicted if ignore_index is None else ignore_index, target)

        if self.has_one_logit:  # with an axis fewer than the logits, a target would silently broadcast across images
            logits = logits[:, 1:].contiguous()
            target = target.unsqueeze(1).float()
        loss = self.function(logits, target)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise IntarsiaError(
                "The loss function must return one number, as a tensor that is computed from the logits."
            )
        return loss.reshape(())


def own_loss_for(
    recipe: ResolvedRecipe, function: LossFunction | None, card: Card, device: torch.device
) -> OwnLoss | None:
    """The user's loss, if the recipe has one. It is tried once, so that a mistake in it leaves no run behind.

    Args:
        recipe: The run's settings.
        function: What `train` was given.
        card: Describes the run's network.
        device: Where it trains.
    """
    if OWN_LOSS not in recipe.loss:
        return None
    if function is None:
        raise IntarsiaError(
            "This run's loss is a function, which is not stored. Give it to `intarsia.train` as `loss`."
        )
    loss = OwnLoss(function, has_one_logit=card.model == OWN_MODULE and card.options["outputs"] == 1).to(device)
    logits = torch.randn(2, len(card.classes), *recipe.crop, device=device, requires_grad=True)
    target = torch.randint(len(card.classes), (2, *recipe.crop), device=device)
    given = "(N, classes, H, W) logits and (N, H, W) int64 classes"
    if loss.has_one_logit:
        given = "(N, 1, H, W) logits and floats of that shape"
    try:
        (gradient,) = torch.autograd.grad(loss(logits, target), logits)
    except IntarsiaError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise IntarsiaError(f"The loss function is given {given}, and raises {error!r}.") from error
    if not gradient.any():  # as with a softmax over one logit
        raise IntarsiaError(f"The loss function is given {given}, and has no gradient, so nothing would be learnt.")
    return loss


def _border_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Binary cross-entropy and Dice, the second of which keeps its strength however rare borders are."""
    labelled = (target != VOID).float()
    truth = (target == 1).float()
    weights = labelled + (BORDER_WEIGHT - 1) * truth
    entropy = functional.binary_cross_entropy_with_logits(logits, truth, weights, reduction="sum")
    probs = logits.sigmoid() * labelled
    dice = 2 * (probs * truth).sum() / (probs.sum() + truth.sum()).clamp(min=EPSILON)
    return entropy / weights.sum().clamp(min=1) + torch.where(truth.any(), 1 - dice, 0)


def _dice_loss(probs: Tensor, true_probs: Tensor, target: Tensor, labelled: Tensor) -> Tensor:
    """One minus the soft Dice score, averaged over the classes that the batch holds."""
    zeros = probs.new_zeros(probs.shape[1])
    classes = target.flatten()
    intersection = zeros.scatter_add(0, classes, (true_probs * labelled).flatten())
    true_area = zeros.scatter_add(0, classes, labelled.flatten())
    predicted_area = (probs * labelled.unsqueeze(1)).sum((0, 2, 3))
    class_losses = 1 - 2 * intersection / (true_area + predicted_area).clamp(min=EPSILON)
    is_present = true_area > 0
    # `where` and not indexing, which would make a GPU wait.
    return torch.where(is_present, class_losses, 0).sum() / is_present.sum().clamp(min=1)
