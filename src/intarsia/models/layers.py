"""The layers that several networks share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from intarsia.utils.devices import memory_format

RATES_STRIDE = 16  # the output stride for which ASPP's rates are given


def resize(features: Tensor, like: Tensor, *, align_corners: bool = False) -> Tensor:
    """Resize feature maps bilinearly.

    Args:
        features: The maps to resize, (N, C, h, w).
        like: A tensor whose height and width the result takes.
        align_corners: Match the centres of the corner pixels, and not their outer corners.
    """
    return functional.interpolate(features, like.shape[-2:], mode="bilinear", align_corners=align_corners)


def crop(features: Tensor, like: Tensor) -> Tensor:
    """Cut off the extra rows and columns that come from halving an odd size and doubling it again.

    Args:
        features: The maps to crop, (N, C, h, w).
        like: A tensor whose height and width the result takes.
    """
    height, width = like.shape[-2:]
    return features[..., :height, :width]


def global_average(features: Tensor) -> Tensor:
    """The mean of each feature map, (N, C, 1, 1).

    Args:
        features: The maps, (N, C, H, W).
    """
    return features.mean(dim=(2, 3), keepdim=True)


def to_nhwc(features: Tensor) -> Tensor:
    """View feature maps as (N, H, W, C).

    Args:
        features: The maps, (N, C, H, W).
    """
    return features.permute(0, 2, 3, 1)


def to_nchw(features: Tensor) -> Tensor:
    """View feature maps as (N, C, H, W).

    Args:
        features: The maps, (N, H, W, C).
    """
    return features.permute(0, 3, 1, 2)


def conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 1,
    *,
    dilation: int = 1,
    separable: bool = False,
    relu: bool = True,
) -> nn.Sequential:
    """A convolution, BatchNorm and ReLU, which keep the height and width.

    Args:
        in_channels: The width of the input.
        out_channels: The width of the output.
        kernel_size: The side of the kernel, which is odd.
        dilation: The step between the kernel's taps.
        separable: Split the convolution into a depthwise one and a pointwise one.
        relu: End with the ReLU. A residual block leaves it out until after its sum.
    """
    padding = dilation * (kernel_size // 2)
    block = nn.Sequential()
    if separable and kernel_size > 1:
        depthwise = nn.Conv2d(
            in_channels, in_channels, kernel_size, padding=padding, dilation=dilation, groups=in_channels, bias=False
        )
        block.append(depthwise)
        block.append(nn.Conv2d(in_channels, out_channels, kernel_size=1, bias=False))
    else:
        block.append(nn.Conv2d(in_channels, out_channels, kernel_size, padding=padding, dilation=dilation, bias=False))
    block.append(nn.BatchNorm2d(out_channels))
    if relu:
        block.append(nn.ReLU(inplace=True))
    return block


class ImagePooling(nn.Module):
    """The branch of ASPP that sees the whole image, through the global average of its features.

    Args:
        in_channels: The width of the input.
        out_channels: The width of the output.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size=1, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, features: Tensor) -> Tensor:
        """(N, in_channels, H, W) to (N, out_channels, H, W), with the same values at every position."""
        pooled = self.conv(global_average(features))
        pooled = self._normalise(pooled).relu()
        height, width = features.shape[-2:]
        return pooled.expand(-1, -1, height, width)

    def _normalise(self, pooled: Tensor) -> Tensor:
        # A batch of one has a single value in each channel, and so no batch statistics: use the running ones.
        # SyncBatchNorm has the other ranks' values too, and they would wait for ever for a rank that skipped it.
        norm = self.norm
        if self.training and len(pooled) == 1 and not isinstance(norm, nn.SyncBatchNorm):
            return functional.batch_norm(pooled, norm.running_mean, norm.running_var, norm.weight, norm.bias)
        return norm(pooled)


class ASPP(nn.Module):
    """Atrous spatial pyramid pooling, from DeepLabV3: parallel branches that each see context of another size.

    Args:
        in_channels: The width of the input.
        width: The width of each branch, and of the output.
        rates: The dilation of each 3×3 branch at output stride 16.
        output_stride: The stride of the input. The rates are scaled so that they span the same pixels of the image.
        separable: Make the 3×3 branches depthwise separable.
    """

    def __init__(self, in_channels: int, width: int, rates: Sequence[int], output_stride: int, separable: bool) -> None:
        super().__init__()
        self.branches = nn.ModuleList()
        self.branches.append(conv_block(in_channels, width))
        for rate in rates:
            dilation = max(1, rate * RATES_STRIDE // output_stride)
            self.branches.append(conv_block(in_channels, width, 3, dilation=dilation, separable=separable))
        self.branches.append(ImagePooling(in_channels, width))
        self.project = conv_block(len(self.branches) * width, width)

    def forward(self, features: Tensor) -> Tensor:
        """(N, in_channels, H, W) to (N, width, H, W)."""
        *outputs, pooled = [branch(features) for branch in self.branches]
        if self.training:  # one operand in another memory format would change the format of all that follows
            pooled = pooled.contiguous(memory_format=memory_format(features.device))
        return self.project(torch.cat([*outputs, pooled], dim=1))
