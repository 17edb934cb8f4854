"""How much slower a network is than the default, so that a timed run on a CPU can plan for it."""

import copy
import math

import torch
from torch.utils.flop_counter import FlopCounterMode

from intarsia.models.base import Network

PROBE_SIDE = 128
LIGHT_FLOPS = 16_000  # for each pixel. Up to here, moving data takes a good part of the time.


def relative_cost(network: Network) -> float:
    """A network's time for each pixel, where that of the default network, or of any lighter one, is 1.

    It follows from a count of operations, so a busy machine does not change it.

    Args:
        network: The network, on any device. It is left as it is.
    """
    probe = copy.deepcopy(network).eval()
    device = next(probe.parameters()).device
    side = math.ceil(PROBE_SIDE / network.output_stride) * network.output_stride
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        probe.logits(torch.zeros(1, network.channels, side, side, device=device))
    return max(1, counter.get_total_flops() / side**2 / LIGHT_FLOPS)
