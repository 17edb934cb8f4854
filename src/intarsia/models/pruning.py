"""Leaving out some of the hidden channels of a MobileNet's blocks, where most of its work is.

A block expands its input to many hidden channels, filters each, and projects them back. On any one dataset, many of
them nearly follow from the rest. So the projection is refitted by least squares to do without them, as in "Second order
derivatives for network pruning: Optimal Brain Surgeon" by Babak Hassibi and David Stork (NIPS 1992).
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from intarsia.errors import IntarsiaError

CHANNEL_MULTIPLE = 16  # processors work on whole vectors of channels
MOST_POSITIONS = 10_000  # at which a block's hidden channels are compared
OWN_DAMPING = 0.02  # of a channel's variance, so that the fit does not rely on what few images show by chance
SHARED_DAMPING = 0.001  # of the mean variance, for the channels that these images leave constant


def narrow_blocks(backbone: nn.Module, share: float) -> None:
    """Give a backbone the shape that `prune_blocks` gives, for random weights or for stored ones.

    Args:
        backbone: A timm network, which is changed in place.
        share: The share of each block's hidden channels to leave out.
    """
    for block in _blocks(backbone):
        kept = torch.arange(_kept_count(block, share))
        _keep_channels(block, kept, block.conv_pwl.weight)


@torch.no_grad()
def prune_blocks(backbone: nn.Module, share: float, images: Tensor) -> None:
    """Narrow a trained backbone, so that its features change as little as possible on some images.

    Args:
        backbone: A timm network, which is changed in place.
        share: The share of each block's hidden channels to leave out.
        images: Normalised images, (N, channels, H, W).
    """
    # Each block is pruned as the images reach it, so it is fitted to what the pruned blocks before it give.
    blocks = _blocks(backbone)
    hooks = [block.conv_pwl.register_forward_pre_hook(partial(_prune_block, block, share)) for block in blocks]
    backbone.eval()(images)
    backbone.train()
    for hook in hooks:
        hook.remove()


def _blocks(backbone: nn.Module) -> list[Any]:
    """timm's inverted residual blocks, which are known by their depthwise convolution and their projection."""
    blocks = [layer for layer in backbone.modules() if hasattr(layer, "conv_dw") and hasattr(layer, "conv_pwl")]
    if not blocks or not all(map(_has_separate_channels, blocks)):
        raise IntarsiaError("The option prune needs a backbone such as mobilenetv2_100. Choose one, or set prune=0.")
    return blocks


def _has_separate_channels(block: Any) -> bool:
    """Whether nothing but the projection mixes a block's hidden channels. Squeeze-and-excitation would."""
    convolutions = [layer for layer in block.modules() if isinstance(layer, nn.Conv2d)]
    if convolutions != [block.conv_pw, block.conv_dw, block.conv_pwl]:
        return False
    groups = [convolution.groups for convolution in convolutions]
    has_batch_norms = all(isinstance(norm, nn.BatchNorm2d) for norm in (block.bn1, block.bn2, block.bn3))
    return groups == [1, block.conv_dw.out_channels, 1] and has_batch_norms and isinstance(block.aa, nn.Identity)


def _kept_count(block: Any, share: float) -> int:
    count = block.conv_pwl.in_channels
    vectors = max(1, round(count * (1 - share) / CHANNEL_MULTIPLE))
    return min(count, vectors * CHANNEL_MULTIPLE)


def _prune_block(block: Any, share: float, projection: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """Prune a block that is about to project its hidden channels. Returns those that it keeps."""
    hidden = inputs[0].permute(0, 2, 3, 1)  # channels last, as they lie in memory
    positions = hidden.flatten(0, 2)
    step = len(positions) // MOST_POSITIONS | 1  # odd, so that it does not keep to a few columns
    positions = positions[::step]

    norm = block.bn3
    weights = block.conv_pwl.weight.flatten(1)  # (outputs, hidden channels)
    gains = norm.weight / (norm.running_var + norm.eps).sqrt()
    kept, refitted = without_least_needed(weights, gains, positions.T.cov(), _kept_count(block, share))

    norm.running_mean += (refitted - weights) @ positions.mean(0)  # the fit leaves out the channels' means
    _keep_channels(block, kept, refitted[:, :, None, None])
    return hidden.gather(3, kept.expand(*hidden.shape[:3], -1)).permute(0, 3, 1, 2)


def without_least_needed(weights: Tensor, gains: Tensor, covariance: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Remove a linear layer's inputs one by one, each time the one that the rest can best make up for.

    Args:
        weights: (outputs, inputs).
        gains: How much an error in each output counts.
        covariance: That of the inputs.
        count: How many inputs to keep.

    Returns:
        The indices of the inputs that are kept, and the refitted weights, in which the others' columns are zero.
    """
    variances = covariance.diagonal()
    damping = OWN_DAMPING * variances + SHARED_DAMPING * variances.mean() + 1e-12
    inverse = torch.linalg.inv(covariance + damping.diag()).contiguous()
    weights = weights.clone()
    is_removed = torch.zeros(len(covariance), dtype=torch.bool)
    for _ in range(len(covariance) - count):
        errors = gains.square() @ weights.square() / inverse.diagonal()
        index = int(errors.masked_fill(is_removed, torch.inf).argmin())
        is_removed[index] = True
        regression = inverse[index] / inverse[index, index]
        weights.addr_(weights[:, index].clone(), regression, alpha=-1)
        inverse.addr_(inverse[index].clone(), regression, alpha=-1)
    return (~is_removed).nonzero()[:, 0], weights.masked_fill(is_removed, 0)


def _keep_channels(block: Any, kept: Tensor, projection_weight: Tensor) -> None:
    """Cut a block down to some of its hidden channels. `projection_weight` still has all of them."""
    count = len(kept)
    for layer in (block.conv_pw, block.bn1, block.conv_dw, block.bn2):
        for tensor in layer.state_dict(keep_vars=True).values():
            if tensor.ndim:  # BatchNorm's count of batches has no channels
                tensor.data = tensor.data[kept]
    block.conv_pwl.weight.data = projection_weight.data[:, kept]

    block.conv_pw.out_channels = block.conv_pwl.in_channels = count
    block.conv_dw.in_channels = block.conv_dw.out_channels = block.conv_dw.groups = count
    block.bn1.num_features = block.bn2.num_features = count
