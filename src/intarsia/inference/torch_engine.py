"""PyTorch as an engine, for checkpoints and GPUs."""

import threading

import numpy as np
import torch
from torch import nn

from intarsia.classes import Array
from intarsia.devices import autocast, gpu_precision


class TorchEngine:
    name = "torch"

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self._module = module.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self._device, self._lock = device, threading.Lock()

    def run(self, batch: Array, shared: bool) -> Array:
        pixels = torch.from_numpy(batch.astype(np.float32))
        # One call at a time: torch's own threads already fill the cores.
        with self._lock, torch.inference_mode(), autocast(self._device, gpu_precision(self._device)):
            images = pixels.to(self._device, memory_format=torch.channels_last)
            return self._module(images)[0].float().cpu().numpy()
