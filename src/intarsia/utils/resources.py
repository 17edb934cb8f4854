"""How many cores and how much memory this process may use. A container's limits count, as well as the machine's."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

CONTROL_GROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cores() -> int:
    """How many processor cores this process may keep busy."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, cpu_quota()))


@cache
def memory_limit() -> int:
    """How many bytes of memory this process may use in all."""
    limits = [*_settings("", "memory.max"), *_settings("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdecimal())])


@cache
def cpu_quota() -> float:
    """How many cores' worth of time the container allows, as `docker run --cpus` sets it. It may be infinite."""
    pairs = [setting.split() for setting in _settings("", "cpu.max")]
    pairs += map(list, zip(_settings("cpu", "cpu.cfs_quota_us"), _settings("cpu", "cpu.cfs_period_us"), strict=False))
    return min((int(quota) / int(period) for quota, period in pairs if quota.isdecimal()), default=math.inf)


@cache
def processor_flags() -> frozenset[str]:
    """The instruction sets that Linux lists for an x86 processor, such as `avx2`. Elsewhere there are none."""
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    return frozenset(next((line for line in lines if line.startswith("flags")), "").split())


def _settings(controller: str, name: str) -> Iterator[str]:
    """A setting's value in our Linux control group and in each above it, since all of their limits apply.

    Args:
        controller: The controller's name in version 1 of control groups, or "" for version 2.
        name: The setting's file.
    """
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                if value := _read(CONTROL_GROUPS / controller / folder / name):
                    yield value


def _read(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:
        return ""
