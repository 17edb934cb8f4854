"""Ways to the result of a padded 3×3 convolution with far fewer multiplications, for an exported graph.

They take and give maps with the channels last, (N, H, W, C), so that each step is one plain matrix product. What they
compute from the weights alone is computed once, when an engine opens the graph.
"""

import torch
from torch import Tensor, nn

# Winograd's F(4×4, 3×3), from Lavin and Gray, "Fast algorithms for convolutional neural networks" (2016).
TILE = 4
PATCH = TILE + 2
FROM_PATCH = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
FROM_KERNEL = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
TO_TILE = (
    (1, 1, 1, 1, 1, 0),
    (0, 1, -1, 2, -2, 0),
    (0, 1, 1, 4, 4, 0),
    (0, 1, -1, 8, -8, 1),
)


def _along_both_axes(transform: tuple[tuple[float, ...], ...]) -> Tensor:
    matrix = torch.tensor(transform, dtype=torch.float32, device="cpu")
    return torch.kron(matrix, matrix)


_FROM_PATCH, _FROM_KERNEL, _TO_TILE = map(_along_both_axes, (FROM_PATCH, FROM_KERNEL, TO_TILE))


def folded(block: nn.Sequential) -> tuple[Tensor, Tensor]:
    """The weight and bias of one convolution that does what a convolution and its BatchNorm do in evaluation.

    Args:
        block: What `conv_block` gives.
    """
    weight = block.get_parameter("0.weight")
    norm = block[1]
    assert isinstance(norm, nn.BatchNorm2d) and norm.running_mean is not None and norm.running_var is not None
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    return weight * gain.view(-1, 1, 1, 1), norm.bias - norm.running_mean * gain


def convolve_enlarged(features: Tensor, weight: Tensor, height: int, width: int) -> Tensor:
    """Convolve the bilinear enlargement of feature maps, whose corners are aligned, without building it.

    Both steps are linear, so the channels can be mixed first, at the small size. Each of the nine taps' results is
    then enlarged, moved by its tap's offset, and summed.

    Args:
        features: (N, h, w, in).
        weight: (out, in, 3, 3).
        height: The height to enlarge to.
        width: The width to enlarge to.
    """
    batch, rows, columns, channels = features.shape
    by_kernel_row = weight.permute(2, 1, 3, 0).flatten(2)  # (3, in, 3 × out)
    taps = features.reshape(batch, 1, rows * columns, channels) @ by_kernel_row
    taps = taps.reshape(batch, 3 * rows, columns * 3, -1)
    wide = _tap_weights(columns, width).transpose(1, 2).flatten(1) @ taps  # (N, 3 × h, width, out)
    whole = _tap_weights(rows, height).flatten(1) @ wide.reshape(batch, 3 * rows, -1)
    return whole.reshape(batch, height, width, -1)


def _tap_weights(small: int, large: int) -> Tensor:
    """(large, 3, small): how much of each small pixel each of a large pixel's three taps reads, along one axis."""
    places = torch.arange(large)[:, None] + torch.arange(-1, 2)
    is_inside = (places >= 0) & (places < large)
    positions = places.float() * (small - 1) / (places[-1, 1]).clamp(min=1)
    distances = (positions[..., None] - torch.arange(small)).abs()
    return (1 - distances).relu() * is_inside[..., None]


def convolve_to_tiles(features: Tensor, weight: Tensor) -> Tensor:
    """Convolve by Winograd's method, with a quarter of the multiplications. `from_tiles` puts the result in order.

    Args:
        features: (N, H, W, in).
        weight: (out, in, 3, 3).

    Returns:
        (N, pixels in a tile, tiles, out).
    """
    batch, height, width, channels = features.shape
    pixels = features.reshape(batch, height * width, channels)
    pixels = torch.cat([torch.zeros_like(pixels[:, :1]), pixels], dim=1)  # the padding reads the first
    patches = pixels.index_select(1, _patch_indices(height, width))

    out_channels, in_channels = weight.shape[:2]
    kernels = (_FROM_KERNEL @ weight.permute(2, 3, 1, 0).reshape(9, -1)).reshape(-1, in_channels, out_channels)
    patches = _FROM_PATCH @ patches.reshape(batch, PATCH**2, -1)
    products = patches.reshape(batch, PATCH**2, -1, channels) @ kernels
    tiles = _TO_TILE @ products.reshape(batch, PATCH**2, -1)
    return tiles.reshape(batch, TILE**2, -1, out_channels)


def _patch_indices(height: int, width: int) -> Tensor:
    """For each place in a patch and each patch, the number of its pixel from 1, or 0 where it is padding."""
    offsets = torch.arange(-1, PATCH - 1)[:, None]
    rows = (offsets + torch.arange(0, height, TILE))[:, None, :, None]
    columns = (offsets + torch.arange(0, width, TILE))[None, :, None, :]
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return ((rows * width + columns + 1) * is_inside).flatten()


def from_tiles(tiles: Tensor, height: int, width: int) -> Tensor:
    """Lay tiles out as maps, (N, height, width, C).

    Args:
        tiles: (N, pixels in a tile, tiles, C).
        height: The height of the features that they were made from.
        width: Their width.
    """
    batch, _, _, channels = tiles.shape
    down = (height + TILE - 1) // TILE
    across = (width + TILE - 1) // TILE
    maps = tiles.reshape(batch, TILE, TILE, down, across, channels).permute(0, 3, 1, 4, 2, 5)
    return maps.reshape(batch, down * TILE, across * TILE, channels)[:, :height, :width]
