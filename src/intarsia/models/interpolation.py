"""Upsampling by a whole factor. The bicubic kinds are built from depthwise convolutions, so that they export."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from intarsia.models.layers import crop, global_average, resize, to_nchw, to_nhwc
from intarsia.utils.devices import memory_format

CUBIC_A = -0.5  # the slope of the cubic kernel at distance 1; torch's own bicubic has -0.75
CUBIC_RADIUS = 2  # the kernel is zero from this distance on
CUBIC_TAPS = 2 * CUBIC_RADIUS + 1
GAUSSIAN = (
    (2, 4, 5, 4, 2),
    (4, 9, 12, 9, 4),
    (5, 12, 15, 12, 5),
    (4, 9, 12, 9, 4),
    (2, 4, 5, 4, 2),
)
SOBEL = (
    (-1, 0, 1),
    (-2, 0, 2),
    (-1, 0, 1),
)
INITIAL_STRENGTH = 0.3
EPSILON = 1e-6


class Bilinear(nn.Module):
    """Bilinear upsampling, as a layer that can stand in for `EdgeGradient`.

    Args:
        factor: Unused, since `forward` is given the size to reach.
    """

    def __init__(self, factor: int) -> None:
        super().__init__()

    def forward(self, features: Tensor, like: Tensor) -> Tensor:
        """Enlarge feature maps.

        Args:
            features: The maps, (N, C, H, W).
            like: A tensor whose height and width the result takes.
        """
        return resize(features, like)


class Bicubic(nn.Module):
    """Bicubic upsampling, first of the height and then of the width.

    Each input pixel becomes `factor` pixels along an axis. Each of those phases has a filter of its own, and the
    filters' outputs are interleaved.

    Args:
        factor: How many times longer each side becomes.
    """

    taps: Tensor  # (factor, CUBIC_TAPS): the filter of each phase

    def __init__(self, factor: int) -> None:
        super().__init__()
        phases = (torch.arange(factor) + 0.5) / factor - 0.5  # output pixels' centres, from their input pixel's
        neighbours = torch.arange(-CUBIC_RADIUS, CUBIC_RADIUS + 1)
        self.register_buffer("taps", _cubic_kernel(phases[:, None] - neighbours), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """(N, C, H, W) to (N, C, factor × H, factor × W)."""
        padded = _pad(features, CUBIC_RADIUS)

        # Interleaving with the channels last keeps that memory format.
        rows = [to_nhwc(_filter(padded, taps.view(CUBIC_TAPS, 1))) for taps in self.taps]
        tall = torch.stack(rows, dim=2).flatten(1, 2)  # (N, factor × H, padded W, C)
        tall = to_nchw(tall)

        columns = [to_nhwc(_filter(tall, taps.view(1, CUBIC_TAPS))) for taps in self.taps]
        enlarged = torch.stack(columns, dim=3).flatten(2, 3)  # (N, factor × H, factor × W, C)
        enlarged = to_nchw(enlarged)

        if self.training:
            return enlarged.contiguous(memory_format=memory_format(features.device))
        return enlarged


class EdgeGradient(nn.Module):
    """Bicubic upsampling, plus the detail that blurring removes, let through where the gradient is strong.

    The paper (see `deeplabv3plus_edge`) enlarges the Sobel magnitude G of the blurred input, and does not say how G
    enters the result. Ours is `bicubic(x) + strength × G / (G + mean(G)) × bicubic(x - blur(x))`, where `strength`
    is learnt.

    Args:
        factor: How many times longer each side becomes.
    """

    blur: Tensor
    sobel: Tensor

    def __init__(self, factor: int) -> None:
        super().__init__()
        self.bicubic = Bicubic(factor)
        self.strength = nn.Parameter(torch.tensor([INITIAL_STRENGTH]))
        gaussian = torch.tensor(GAUSSIAN)
        self.register_buffer("blur", gaussian / gaussian.sum(), persistent=False)
        self.register_buffer("sobel", torch.tensor(SOBEL, dtype=torch.float32), persistent=False)

    def forward(self, features: Tensor, like: Tensor | None = None) -> Tensor:
        """Enlarge feature maps.

        Args:
            features: The maps, (N, C, H, W).
            like: A tensor to whose height and width the result is cropped.
        """
        blurred = _filter(_pad(features, len(GAUSSIAN) // 2), self.blur)
        magnitude = self._gradient_magnitude(blurred)
        gradient = self.bicubic(magnitude).relu()  # the cubic's undershoot could make the gate's divisor zero
        gate = gradient / (gradient + global_average(gradient) + EPSILON)
        # One expression, so that each of its full-size parts is freed as soon as it is used.
        enlarged = self.bicubic(features) + self.strength * gate * self.bicubic(features - blurred)
        return enlarged if like is None else crop(enlarged, like)

    def _gradient_magnitude(self, features: Tensor) -> Tensor:
        padded = _pad(features, len(SOBEL) // 2)
        horizontal = _filter(padded, self.sobel).square()
        vertical = _filter(padded, self.sobel.T).square()
        return (horizontal + vertical + EPSILON).sqrt()  # at zero, the square root's own gradient is infinite


def _cubic_kernel(offset: Tensor) -> Tensor:
    """The weight that cubic convolution gives to a pixel at this offset."""
    distance = offset.abs()
    near = (CUBIC_A + 2) * distance**3 - (CUBIC_A + 3) * distance**2 + 1
    far = CUBIC_A * (distance**3 - 5 * distance**2 + 8 * distance - 4)
    far = torch.where(distance < CUBIC_RADIUS, far, 0)
    return torch.where(distance <= 1, near, far)


def _pad(features: Tensor, margin: int) -> Tensor:
    return functional.pad(features, (margin, margin, margin, margin), mode="replicate")


def _filter(padded: Tensor, kernel: Tensor) -> Tensor:
    """Correlate each channel with one 2-D kernel, wherever the kernel lies wholly inside."""
    batch, _, padded_height, padded_width = padded.shape
    # A recorded convolution needs its kernel's shape as plain numbers, and a tracer gives sizes as tensors.
    channels = int(padded.shape[1])
    kernel_height, kernel_width = map(int, kernel.shape)
    if channels > 1:
        return functional.conv2d(padded, kernel.expand(channels, 1, kernel_height, kernel_width), groups=channels)

    # A convolution would widen one channel to sixteen, which costs a large picture gigabytes. Sum shifted copies.
    height = padded_height - kernel_height + 1
    width = padded_width - kernel_width + 1
    total = padded.new_zeros(batch, 1, height, width)
    for row in range(kernel_height):
        for column in range(kernel_width):
            shifted = padded[..., row : row + height, column : column + width]
            total.addcmul_(shifted, kernel[row, column])
    return total
