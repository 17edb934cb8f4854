"""The optimisers that a recipe asks for, and their state as flat tensors for a checkpoint."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from intarsia.models.base import Classifier, NormalisedNetwork
from intarsia.training.muon import Muon
from intarsia.training.recipe import ResolvedRecipe

FEWEST_MUON_CHANNELS = 16
ADAM_BETA2 = 0.999


def make_optimisers(module: NormalisedNetwork, recipe: ResolvedRecipe, device: torch.device) -> dict[str, Optimizer]:
    """Build a recipe's optimiser. Muon takes only the convolutions that mix channels, and leaves the rest to AdamW.

    Args:
        module: The network.
        recipe: Gives the optimiser and its settings.
        device: Where the network is.

    Returns:
        The optimisers, by the name of their state in a checkpoint. Each group's "share" is its share of the rate.
    """
    muon_weights = []
    if recipe.optimiser == "muon":
        weights = dict.fromkeys(layer.weight for layer in module.modules() if _mixes_channels(layer))  # tied ones once
        muon_weights = [weight for weight in weights if isinstance(weight, nn.Parameter)]  # others are computed
    taken = set(muon_weights)
    others = [parameter for parameter in module.parameters() if parameter not in taken]
    groups = _parameter_groups(others, module, recipe)

    rate = recipe.learning_rate
    optimisers: dict[str, Optimizer] = {}
    if recipe.optimiser == "sgd":
        optimisers["optimiser"] = torch.optim.SGD(groups, rate, momentum=recipe.momentum, foreach=device.type == "cuda")
    else:
        adam = torch.optim.Adam if recipe.optimiser == "adam" else torch.optim.AdamW
        optimisers["optimiser"] = adam(groups, rate, betas=(recipe.momentum, ADAM_BETA2), fused=True)
    if muon_weights:
        dtype = torch.bfloat16 if recipe.precision == "bf16" else torch.float32
        optimisers["muon"] = Muon(_parameter_groups(muon_weights, module, recipe), rate, recipe.momentum, dtype)
    return optimisers


def _mixes_channels(layer: nn.Module) -> bool:
    """Whether a layer is a convolution other than a stem, a depthwise one or a classifier."""
    if not isinstance(layer, nn.Conv2d) or isinstance(layer, Classifier):
        return False
    return min(layer.weight.shape[:2]) >= FEWEST_MUON_CHANNELS


def _parameter_groups(
    parameters: list[nn.Parameter], module: NormalisedNetwork, recipe: ResolvedRecipe
) -> list[dict[str, Any]]:
    """Group parameters by learning rate and weight decay. Checkpoints rely on the order of the groups."""
    backbone = set(module.network.backbone_parameters().values())
    in_backbone = [parameter for parameter in parameters if parameter in backbone]
    in_head = [parameter for parameter in parameters if parameter not in backbone]

    def split_by_decay(members: list[nn.Parameter], share: float) -> list[dict[str, Any]]:
        weights = [parameter for parameter in members if parameter.ndim > 1]
        vectors = [parameter for parameter in members if parameter.ndim <= 1]  # biases, BatchNorm and PReLU
        return [
            {"params": weights, "share": share, "weight_decay": recipe.weight_decay},
            {"params": vectors, "share": share, "weight_decay": 0.0},
        ]

    groups = split_by_decay(in_backbone, share=recipe.backbone_rate) + split_by_decay(in_head, share=1)
    return [group for group in groups if group["params"]]


def optimiser_state(optimiser: Optimizer) -> dict[str, Tensor]:
    """An optimiser's moments and step counts, each named by its parameter's index and its key, as in "3.exp_avg".

    Args:
        optimiser: The optimiser.
    """
    flat = {}
    for index, entry in optimiser.state_dict()["state"].items():
        for key, tensor in entry.items():
            flat[f"{index}.{key}"] = tensor
    return flat


def load_optimiser_state(optimiser: Optimizer, flat: dict[str, Tensor]) -> None:
    """Restore an optimiser's moments and step counts.

    Args:
        optimiser: An optimiser that was built as the saved one was.
        flat: What `optimiser_state` gave.
    """
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in flat.items():
        number, key = name.split(".")
        index = int(number)
        is_moment = tensor.ndim > 0
        # Fused optimisers walk memory in order, so a moment must be laid out as its parameter is.
        state[index][key] = torch.empty_like(parameters[index]).copy_(tensor) if is_moment else tensor
    optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(state)})
