"""Replaying a network's kernels with one call. A small network otherwise spends longer launching them than running."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

RUNS_BEFORE_RECORDING = 3  # they let cuDNN choose its kernels, and show that the shape is a common one
MOST_RECORDINGS = 4  # each keeps the memory of a forward pass


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    pixels: Tensor
    logits: Tensor


class Replayer:
    """Calls a function of one CUDA tensor, through a CUDA graph once its shape has come up a few times.

    One thread must make all the calls, and use each result before the next call, which may overwrite it.

    Args:
        forward: The function. It must not copy from the host or wait for the device.
    """

    def __init__(self, forward: Callable[[Tensor], Tensor]) -> None:
        self._forward = forward
        self._runs: Counter[tuple[torch.Size, torch.dtype]] = Counter()
        self._recordings: dict[tuple[torch.Size, torch.dtype], _Recording] = {}

    def __call__(self, pixels: Tensor) -> Tensor:
        """What `forward` gives for these pixels."""
        kind = (pixels.shape, pixels.dtype)
        with torch.cuda.device(pixels.device):
            if kind not in self._recordings:
                self._runs[kind] += 1
                if self._runs[kind] <= RUNS_BEFORE_RECORDING or len(self._recordings) == MOST_RECORDINGS:
                    return self._forward(pixels)
                self._recordings[kind] = self._record(pixels.clone())
            recording = self._recordings[kind]
            recording.pixels.copy_(pixels)
            recording.graph.replay()
            return recording.logits

    def _record(self, pixels: Tensor) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):  # others may use the GPU
            logits = self._forward(pixels)
        return _Recording(graph, pixels, logits)
