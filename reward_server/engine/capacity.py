"""How many check workers this process has room for. A container or a Slurm job has less than its machine."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

# A worker idles at about 110 MiB, and the rest is for its check and for the server.
_BYTES_PER_WORKER = 512 << 20
# With one, a check that hangs would hold up all others.
_FEWEST = 2


def worker_count(root: Path = Path("/")) -> int:
    """One for each core that the process may use, as far as its memory goes."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    bounds = [cores, psutil.virtual_memory().total // _BYTES_PER_WORKER]
    for group in _control_groups(root):
        for size in _numbers(group, "memory.max", "memory.limit_in_bytes"):
            bounds.append(size // _BYTES_PER_WORKER)
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                bounds.append(math.ceil(quota / period))
    return max(_FEWEST, int(min(bounds)))


def _control_groups(root: Path) -> Iterator[Path]:
    """The folders of the process's cgroups and of those above them, in version 1 or 2."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            own = Path(name.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / one for one in (own, *own.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Those in the files that exist. Where there is no limit, a file says "max" or -1."""
    words: list[str] = []
    for name in names:
        with contextlib.suppress(OSError):
            words += (group / name).read_text().split()
    return [int(word) for word in words if word.isdecimal()]
