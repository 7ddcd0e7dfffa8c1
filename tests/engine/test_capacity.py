"""The number of check workers follows what the process may use."""

import os
from types import SimpleNamespace

import psutil
import pytest

from reward_server.engine.capacity import worker_count
from reward_server.engine.workers import Workers

GIB = 1 << 30
VERSION_1 = "4:memory:/job/step\n2:cpu,cpuacct:/job/step\n0::/"


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(96)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=512 * GIB))


@pytest.mark.parametrize(
    ("groups", "files", "count"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 96),
        ("0::/", {"cpu.max": "650000 100000"}, 7),
        ("0::/", {"cpu.max": "50000 100000"}, 2),
        ("0::/job/step", {"job/memory.max": 4 * GIB, "job/step/memory.max": "max"}, 8),
        (VERSION_1, {"memory/job/memory.limit_in_bytes": 10 * GIB}, 20),
        (VERSION_1, {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100000}, 96),
        (VERSION_1, {"cpu,cpuacct/cpu.cfs_quota_us": 400000, "cpu,cpuacct/cpu.cfs_period_us": 100000}, 4),
    ],
)
def test_a_control_group_bounds_it(tmp_path, groups, files, count):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert worker_count(tmp_path) == count


def test_without_one_the_cores_and_the_memory_do(tmp_path, monkeypatch):
    assert worker_count(tmp_path) == 96
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=16 * GIB))
    assert worker_count(tmp_path) == 32


def test_the_workers_do_not_stop_at_sixteen(monkeypatch):
    monkeypatch.setattr("reward_server.engine.capacity._control_groups", lambda _: [])
    assert Workers().size == 96
