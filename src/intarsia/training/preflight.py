"""Checks before the first step, so that a run that cannot work writes nothing and says why."""

import math

import psutil
import torch
from torch import Tensor, nn

from intarsia.errors import IntarsiaError
from intarsia.models.base import NormalisedNetwork
from intarsia.storage.card import OWN_MODULE, Card
from intarsia.storage.checkpoint import blank_network
from intarsia.training.distributed import ProcessGroup
from intarsia.training.recipe import ResolvedRecipe

PROBE_SIDE = 96  # enough for backbones whose convolutions have no padding
LONGEST_CAUSE = 200  # characters of torch's own message
MEMORY_REMEDY = "Lower batch or crop, or raise accumulate, for example with `--set accumulate=4`."


def require_trainable(card: Card, recipe: ResolvedRecipe, process_group: ProcessGroup) -> None:
    """Refuse a batch that the ranks cannot share, or that the network cannot take.

    Args:
        card: Describes the network.
        recipe: The run's settings.
        process_group: The process group, which may be larger than when a resumed run began.
    """
    world_size = process_group.world_size
    smallest_batch = min(recipe.batch_size(frozen=True), recipe.batch_size(frozen=False))
    fewest_crops = smallest_batch // (world_size * recipe.accumulate)
    if fewest_crops == 0:  # every rank must run every part, or the ranks would issue different collectives
        raise IntarsiaError(
            f"The batch is too small for {world_size} process(es) and accumulate = {recipe.accumulate}."
        )
    if process_group.syncs_batch_norm:  # it sees the crops of all ranks
        fewest_crops *= world_size

    multiple = card.preprocessing.multiple
    is_usual_crop = all(side % multiple == 0 and side >= PROBE_SIDE for side in recipe.crop)
    if fewest_crops > 1 and is_usual_crop:
        return
    height, width = recipe.crop
    # The meta device works out shapes and computes nothing, but a user's own module may need real values.
    with torch.device("cpu" if card.model == OWN_MODULE else "meta"):
        module = blank_network(card)
        try:
            module(torch.zeros(fewest_crops, card.preprocessing.bands, height, width))
        except (ValueError, RuntimeError, AssertionError) as error:
            first_line, _, _ = str(error).strip().partition("\n")
            raise IntarsiaError(
                f"This network cannot train on {fewest_crops} crop(s) of {width}×{height} at a time: "
                f"{first_line[:LONGEST_CAUSE]}\nGive each device 2 or more crops at a time, "
                f"with sides of at least {PROBE_SIDE} that are multiples of {multiple}."
            ) from error


def require_memory(module: NormalisedNetwork, recipe: ResolvedRecipe, world_size: int) -> None:
    """Refuse a batch that main memory cannot hold, since Linux kills a process that outgrows it without a word.

    Args:
        module: The network, on a CPU.
        recipe: The run's settings.
        world_size: The number of ranks that share each batch.
    """
    height, width = recipe.crop
    crops = math.ceil(recipe.batch / (world_size * recipe.accumulate))
    multiple = module.network.output_stride
    side = math.ceil(PROBE_SIDE / multiple) * multiple
    needed = _activation_bytes(module, side) * crops * height * width / side**2
    if recipe.precision != "fp32":
        needed /= 2
    available = psutil.virtual_memory().available
    if needed > available:
        raise IntarsiaError(
            f"A batch of {crops} at {width}×{height} needs about {needed / 1e9:.0f} GB of memory, "
            f"and {available / 1e9:.0f} GB is free. {MEMORY_REMEDY}"
        )


def _activation_bytes(module: NormalisedNetwork, side: int) -> int:
    """The size of the features that one small crop keeps for its backward pass."""
    bytes_by_address: dict[int, int] = {}

    def record(tensor: Tensor) -> Tensor:
        if tensor.ndim == 4 and not isinstance(tensor, nn.Parameter):
            bytes_by_address[tensor.data_ptr()] = tensor.nbytes
        return tensor

    bands = module.pixel_mean.shape[1]
    module.eval()
    with torch.autograd.graph.saved_tensors_hooks(pack_hook=record, unpack_hook=lambda tensor: tensor):
        module(torch.zeros(1, bands, side, side))
    return sum(bytes_by_address.values())
