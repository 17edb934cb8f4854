"""The processes of one training: one alone, or several under torchrun."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import distributed, nn

from intarsia.classes import Array
from intarsia.errors import IntarsiaError
from intarsia.models.own_module import OwnModule

LONGEST_WAIT = timedelta(hours=6)  # the other ranks wait while rank 0 cross-validates and teaches


@dataclass(frozen=True)
class ProcessGroup:
    """This process's place among those of a training. Every rank must call each method at the same point.

    Args:
        device: Where this process trains.
        rank: Its number. Only rank 0 writes files.
        world_size: The number of processes.
    """

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        """Whether this is the process that writes and reports."""
        return self.rank == 0

    @property
    def syncs_batch_norm(self) -> bool:
        """Whether BatchNorm takes its statistics over several ranks. SyncBatchNorm needs CUDA."""
        return self.world_size > 1 and self.device.type == "cuda"

    def on_rank_zero[Result](self, work: Callable[[], Result]) -> Result:
        """Call a function on rank 0 alone. Every rank gets its result, or its error.

        Args:
            work: The function. Its result must be picklable.
        """
        if self.world_size == 1:
            return work()
        result = None
        message = None
        if self.is_rank_zero:
            try:
                result = work()
            except IntarsiaError as error:
                message = str(error)
        outcome: list[Any] = [result, message]
        distributed.broadcast_object_list(outcome, device=torch.device("cpu"))
        shared_result, shared_message = outcome
        if shared_message:
            raise IntarsiaError(shared_message)
        return shared_result

    def all_max(self, values: Sequence[float]) -> list[float]:
        """Each value's maximum over the ranks, so that they take each decision together.

        Args:
            values: This rank's values. A flag comes back as 1 if any rank has raised it.
        """
        tensor = torch.tensor(values, dtype=torch.float64)
        if self.world_size > 1:
            distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()

    def all_sum(self, values: Array) -> Array:
        """The sum of an array over the ranks.

        Args:
            values: This rank's array.
        """
        tensor = torch.tensor(values)
        if self.world_size > 1:
            distributed.all_reduce(tensor)
        return tensor.numpy()

    def broadcast_buffers(self, module: nn.Module) -> None:
        """Give every rank the buffers of rank 0. Without CUDA, their BatchNorm statistics drift apart.

        Args:
            module: This rank's copy of the network.
        """
        if self.world_size > 1:
            for buffer in module.buffers():
                distributed.broadcast(buffer, src=0)

    def data_parallel(self, module: nn.Module) -> nn.Module:
        """The network in a wrapper that averages its gradients over the ranks, if there are several.

        Args:
            module: This rank's copy of the network.
        """
        if self.world_size == 1:
            return module
        device_ids = [self.device] if self.device.type == "cuda" else None
        may_have_unused = any(isinstance(layer, OwnModule) for layer in module.modules())
        return nn.parallel.DistributedDataParallel(module, device_ids, find_unused_parameters=may_have_unused)


@contextmanager
def join_process_group(device: torch.device) -> Iterator[ProcessGroup]:
    """Connect to the other processes that torchrun started, if there are any.

    Args:
        device: Where this process trains.
    """
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ProcessGroup(device)
        return
    if device.type == "mps":
        raise IntarsiaError("Apple's MPS runs one process only. Start it without torchrun, or pass --device cpu.")
    owns_group = not distributed.is_initialized()  # a program that calls us may have its own
    if owns_group:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=LONGEST_WAIT)
    try:
        yield ProcessGroup(device, rank=distributed.get_rank(), world_size=distributed.get_world_size())
    finally:
        if owns_group:
            distributed.destroy_process_group()
