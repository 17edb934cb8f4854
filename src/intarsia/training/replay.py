"""Training steps as a CUDA graph. Launching a small network's kernels one by one takes longer than running them."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

REHEARSALS = 3  # ordinary steps, in which the optimisers and cuDNN set themselves up


class Replayer:
    """Calls a function a few times, then records its kernels, and from then on only launches the recording.

    Args:
        function: Takes tensors of constant shapes, and returns one. Whatever else differs between its calls must be
            in tensors on the device. If it ever waits for the device, it cannot be recorded, and is called as it is.
        device: A CUDA device.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self._function = function
        self._device = device
        self._stream = torch.cuda.Stream(device)  # the default stream cannot be recorded
        self._arguments: list[Tensor] = []
        self._calls = 0
        self._waits = False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *arguments: Tensor) -> Tensor:
        """The function's result.

        Args:
            arguments: Its arguments, on any device.
        """
        if not self._arguments:
            self._arguments = [torch.empty_like(argument, device=self._device) for argument in arguments]
        for place, argument in zip(self._arguments, arguments, strict=True):
            place.copy_(argument, non_blocking=True)

        self._calls += 1
        if self._calls <= REHEARSALS:
            return self._rehearse()
        if self._waits:
            return self._function(*self._arguments)
        if self._graph is None:
            self._graph = self._record()
        self._graph.replay()
        return self._result.clone()

    def _rehearse(self) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), _caught_waits() as caught:
            result = self._function(*self._arguments)
        torch.cuda.current_stream().wait_stream(self._stream)
        self._waits = any("called a synchronizing" in str(warning.message) for warning in caught)
        return result

    def _record(self) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        # Other threads go on pinning the memory of later batches.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            self._result = self._function(*self._arguments)
        return graph


@contextmanager
def _caught_waits() -> Iterator[list[warnings.WarningMessage]]:
    """Collect warnings, with one for each time that the processor waits for the device."""
    earlier = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield caught
        finally:
            torch.cuda.set_sync_debug_mode(earlier)
