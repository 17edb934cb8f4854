"""Choosing a torch device, and the precision and memory layout that suit it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from intarsia.errors import IntarsiaError


def choose_device(name: str | None) -> torch.device:
    """The device to work on. Under torchrun, each process takes the GPU of its local rank.

    Args:
        name: A device such as "cpu" or "cuda:1". None chooses CUDA, else Apple's MPS, else the CPU.
    """
    available = _available_kinds()
    wanted = available[0] if name is None else str(name)
    kind, _, index = wanted.partition(":")
    if kind in available:
        if kind != "cuda":
            return torch.device(kind)
        index = index or os.environ.get("LOCAL_RANK", "0")
        if index.isdecimal() and int(index) < torch.cuda.device_count():
            return torch.device(kind, int(index))
    raise IntarsiaError(f"The device '{wanted}' is not available here. Choose from: {', '.join(available)}.")


def _available_kinds() -> list[str]:
    """The kinds of device that this machine has, fastest first."""
    kinds = []
    if torch.cuda.is_available():
        kinds.append("cuda")
    if torch.backends.mps.is_available():
        kinds.append("mps")
    kinds.append("cpu")
    return kinds


def memory_format(device: torch.device) -> torch.memory_format:
    """The layout for images, features and weights on a device.

    Channels last is the fastest, but on MPS it gives BatchNorm wrong gradients (pytorch/pytorch#175189).

    Args:
        device: Where the tensors will be.
    """
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def to_device(batch: Tensor, device: torch.device) -> Tensor:
    """Move a batch of images or masks to a device, in that device's layout.

    Args:
        batch: Images as (N, C, H, W), or masks as (N, H, W).
        device: Where they go.
    """
    if batch.ndim == 4:
        batch = batch.contiguous(memory_format=memory_format(device))
    # On MPS, a copy that does not block can read memory that was freed meanwhile (pytorch/pytorch#139550).
    return batch.to(device, non_blocking=device.type == "cuda")


@contextmanager
def without_tf32() -> Iterator[None]:
    """Make float32 mean float32. By default, CUDA's convolutions round their inputs to 10 bits of mantissa."""
    backends: list[Any] = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    earlier = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, precision in zip(backends, earlier, strict=True):
            backend.fp32_precision = precision


def gpu_precision(device: torch.device) -> str:
    """The fastest precision to train in: "fp32", "bf16" or "fp16". Prediction is always in float32.

    Args:
        device: Where training runs.
    """
    if device.type != "cuda":
        return "fp32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """The mixed-precision context for a forward pass.

    Args:
        device: Where the network runs.
        precision: "bf16" or "fp16", or "fp32" for a context that changes nothing.
    """
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16
    return torch.autocast(device.type, dtype, enabled=precision != "fp32")


@contextmanager
def torch_memory_errors() -> Iterator[None]:
    """Raise torch's failures to allocate as MemoryError."""
    try:
        yield
    except RuntimeError as error:
        # Only CUDA's failure has a type of its own, so those of the CPU and MPS can be known only by their text.
        phrases = ("out of memory", "can't allocate memory")
        if isinstance(error, torch.OutOfMemoryError) or any(phrase in str(error) for phrase in phrases):
            raise MemoryError(str(error)) from error
        raise
