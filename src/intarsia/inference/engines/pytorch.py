"""PyTorch as an engine, for checkpoints and GPUs."""

import math
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from intarsia.classes import Array
from intarsia.inference.engines.base import BatchingEngine
from intarsia.inference.engines.batching import Batcher
from intarsia.utils.devices import memory_format, torch_memory_errors, without_tf32

GPU_BATCH = 16
BATCH_PIXELS = 3 << 20  # larger images go in smaller batches
MOST_UPSAMPLED = 1 << 26  # logits that are held at full size at once, unless one image has more

# One batch at a time: torch's own threads already fill the cores, and its TF32 switch serves the whole process.
_running = threading.Lock()


class _Work(NamedTuple):
    """What the images of one batch have in common."""

    image_shape: tuple[int, ...]
    dtype: torch.dtype
    batch_size: int
    mask_shape: tuple[int, int] | None  # None asks for logits


class TorchEngine(BatchingEngine):
    """Runs a network in float32 on every device, so that its masks are those of the exported file.

    Args:
        module: A network that gives a list of logits. It is moved to the device.
        device: Where it runs.
        largest_batch: By default `GPU_BATCH` with CUDA, and 1 elsewhere.
    """

    name = "torch"

    def __init__(self, module: nn.Module, device: torch.device, largest_batch: int | None = None) -> None:
        is_cuda = device.type == "cuda"
        self.largest_batch = largest_batch or (GPU_BATCH if is_cuda else 1)
        module = module.to(device, memory_format=memory_format(device)).eval()  # type: ignore[call-overload]
        # Nothing here refers back to the engine, so its thread and its memory are freed as soon as it is dropped.
        self._batcher = Batcher(partial(_run_within_memory, module, device), lambda work: work.batch_size)

    def infer(self, batch: Array, shared: bool) -> Array:
        """See `Engine.infer`."""
        results = [self._submit(image, shared, None) for image in batch.transpose(0, 2, 3, 1)]
        return np.stack([result.result() for result in results]).transpose(0, 3, 1, 2)

    def likeliest_classes(self, image: Array, shape: tuple[int, int], shared: bool) -> Array:
        """See `BatchingEngine.likeliest_classes`."""
        return self._submit(image, shared, shape).result().copy()  # a view would keep the whole batch

    def _submit(self, image: Array, shared: bool, mask_shape: tuple[int, int] | None) -> Future[Array]:
        dtype = np.uint8 if image.dtype == np.uint8 else np.float32  # not every device has uint16
        pixels = torch.from_numpy(np.require(image, dtype, ("C_CONTIGUOUS", "WRITEABLE")).reshape(-1))
        fitting = max(1, BATCH_PIXELS // math.prod(image.shape[:2]))
        batch_size = min(self.largest_batch, fitting) if shared else 1
        return self._batcher.submit(_Work(image.shape, pixels.dtype, batch_size, mask_shape), pixels)


def _run_within_memory(module: nn.Module, device: torch.device, work: _Work, images: list[Tensor]) -> Sequence[Array]:
    """What `_run_batch` gives. If the device cannot hold a whole batch, the images run one by one."""
    if work.batch_size > 1:
        with suppress(MemoryError):
            return _run_batch(module, device, work, images)
    alone = work._replace(batch_size=1)
    return [_run_batch(module, device, alone, [image])[0] for image in images]


def _run_batch(module: nn.Module, device: torch.device, work: _Work, images: list[Tensor]) -> Sequence[Array]:
    """The mask, or the (rows, columns, classes) logits, of each of some flattened images."""
    count = len(images)
    is_cuda = device.type == "cuda"
    with _running, torch.inference_mode(), without_tf32(), torch_memory_errors():
        # A batch is always run at its full size. Its kernels, and so its rounding, then never depend on timing.
        on_host = torch.empty((work.batch_size, *work.image_shape), dtype=work.dtype, pin_memory=is_cuda)
        torch.cat(images, out=on_host[:count].view(-1))
        on_device = torch.zeros_like(on_host, device=device)
        on_device[:count].copy_(on_host[:count], non_blocking=is_cuda)
        logits = _logits(module, on_device)[:count]
        if work.mask_shape is None:
            return list(logits.permute(0, 2, 3, 1).contiguous().cpu().numpy())
        return list(_upsampled_argmax(logits, work.mask_shape).cpu().numpy())


def _logits(module: nn.Module, pixels: Tensor) -> Tensor:
    """Run the network on (images, height, width, bands) pixels of any type."""
    batch = pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=memory_format(pixels.device), copy=True)
    return module(batch)[0]


def _upsampled_argmax(logits: Tensor, shape: tuple[int, int]) -> Tensor:
    at_once = max(1, MOST_UPSAMPLED // (logits.shape[1] * math.prod(shape)))
    masks = [
        functional.interpolate(part, shape, mode="bilinear").max(dim=1).indices.to(torch.uint8)
        for part in logits.contiguous().split(at_once)
    ]
    return torch.cat(masks)
