"""Choosing a torch device and a precision for it."""

import os

import torch

from intarsia.errors import IntarsiaError


def choose_device(name: str | None) -> torch.device:
    """CUDA, else Apple's MPS, else the CPU. Under torchrun, each process takes the GPU of its local rank."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    available = [kind for kind, is_present in present.items() if is_present]
    kind, _, number = (name or available[0]).partition(":")
    index = number or os.environ.get("LOCAL_RANK", "0")
    if kind not in available or (kind == "cuda" and not (index.isdecimal() and int(index) < torch.cuda.device_count())):
        raise IntarsiaError(f"The device '{name or kind}' is not available here. Choose from: {', '.join(available)}.")
    return torch.device(kind, int(index)) if kind == "cuda" else torch.device(kind)


def gpu_precision(device: torch.device) -> str:
    if device.type != "cuda":
        return "fp32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16
    return torch.autocast(device.type, dtype, enabled=precision != "fp32")
