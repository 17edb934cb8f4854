"""Pooling to a fixed grid, as PSPNet does. ONNX has no such operator, and the tracers' own holds for only one size."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d


def traceable_pooling() -> AbstractContextManager[Any]:
    """While this lasts, adaptive average pooling is written as matrix products, which hold for every size."""
    return patch("torch.nn.functional.adaptive_avg_pool2d", _pooled)


def _pooled(input: Tensor, output_size: Any) -> Tensor:  # a caller may use PyTorch's names for the arguments
    rows, columns = output_size if isinstance(output_size, Sequence) else (output_size, output_size)
    if all(isinstance(cells, int) and cells == 1 for cells in (rows, columns)):
        return adaptive_avg_pool2d(input, 1)
    if rows is not None:
        input = _cell_weights(rows, input.shape[-2]) @ input
    if columns is not None:
        input = input @ _cell_weights(columns, input.shape[-1]).t()
    return input


def _cell_weights(cells: int, length: int) -> Tensor:
    """A (cells, length) matrix that averages all the pixels that each cell touches."""
    cell = torch.arange(cells).unsqueeze(1)
    pixel = torch.arange(length).unsqueeze(0)
    touches = (((pixel + 1) * cells > cell * length) & (pixel * cells < (cell + 1) * length)).float()
    return touches / touches.sum(dim=1, keepdim=True)
