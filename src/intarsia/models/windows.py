"""Running a backbone that takes only one image size on images of any size, as a batch of windows of that size."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional


def in_windows(stages: Callable[[Tensor], list[Tensor]], images: Tensor, window: tuple[int, int]) -> list[Tensor]:
    """Pad images to whole windows, run a backbone on each window, and join the features again.

    Args:
        stages: Gives the (N, C, h, w) features of a batch of windows.
        images: Normalised images, (N, channels, H, W).
        window: The height and width that the backbone takes.
    """
    _, channels, height, width = images.shape
    window_height, window_width = window
    rows = _divide_up(height, window_height)
    columns = _divide_up(width, window_width)
    padded = functional.pad(images, (0, columns * window_width - width, 0, rows * window_height - height))
    grid = padded.reshape(-1, channels, rows, window_height, columns, window_width)
    windows = grid.permute(0, 2, 4, 1, 3, 5).reshape(-1, channels, window_height, window_width)

    features = []
    for stage in stages(windows):
        _, depth, stage_height, stage_width = stage.shape
        grid = stage.reshape(-1, rows, columns, depth, stage_height, stage_width)
        joined = grid.permute(0, 3, 1, 4, 2, 5).reshape(-1, depth, rows * stage_height, columns * stage_width)
        kept_height = _divide_up(height * stage_height, window_height)
        kept_width = _divide_up(width * stage_width, window_width)
        features.append(joined[..., :kept_height, :kept_width])
    return features


def _divide_up(length: int, step: int) -> int:
    """A ceiling without floats or negative numbers, which ONNX would round the other way."""
    return (length + step - 1) // step
