"""A container's limits, as both versions of Linux's control groups state them."""

import os

import pytest

from intarsia.utils import resources
from intarsia.utils.parallel import thread_count

GIGABYTE = 1 << 30
V1 = "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc"


@pytest.fixture
def contain(tmp_path, monkeypatch):
    def contain(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(resources, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(4), raising=False)
    for cached in (resources.cpu_quota, resources.memory_limit):
        cached.cache_clear()
    yield contain
    for cached in (resources.cpu_quota, resources.memory_limit):
        cached.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files", "cores", "threads"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 4, 4),
        ("0::/", {"cpu.max": "150000 100000"}, 2, 2),
        ("0::/pod/app", {"pod/cpu.max": "100000 100000", "pod/app/cpu.max": "300000 100000"}, 1, 1),
        ("0::/pod/app", {"pod/memory.max": GIGABYTE // 2, "pod/app/memory.max": "max"}, 4, 2),
        (V1, {"cpu/cpu.cfs_quota_us": 300000, "cpu/cpu.cfs_period_us": 100000}, 3, 3),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 1, "memory/memory.limit_in_bytes": 1000}, 4, 1),
    ],
)
def test_cores_and_threads_follow_the_tightest_limit(contain, membership, files, cores, threads):
    contain(membership, files)
    assert (resources.cores(), thread_count()) == (cores, threads)
