"""How much of the machine this process may use: its CPU affinity, and the limits of its Linux control groups."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")


def _words(path: Path, separator: str | None = None) -> list[str]:
    try:
        return [word for word in os.fsdecode(path.read_bytes()).split(separator) if word]
    except OSError:
        return []


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's groups and of their ancestors, whose limits bind too."""
    base = root / "sys/fs/cgroup"
    for line in _words(root / "proc/self/cgroup", "\n"):
        _, controllers, name = line.split(":", 2)
        if not controllers:  # version 2
            mounts = [base]
        elif controller in controllers.split(","):  # a mount's name may list its controllers in another order
            mounts = [mount for mount in base.glob("*") if controller in mount.name.split(",")]
        else:
            continue
        group = Path(name.lstrip("/"))
        yield from (mount / folder for mount in mounts for folder in (group, *group.parents))


def usable_cores(root: Path = _ROOT) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu", root):
        words = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdecimal():  # "max" or -1 where there is no quota
            cores = min(cores, math.ceil(int(words[0]) / int(words[1])))
    return cores


def usable_memory(root: Path = _ROOT) -> int:
    """The bytes that this process may use. Windows has no `sysconf`, and gives no limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else sys.maxsize]
    for group in _groups("memory", root):
        # Past memory.high a process is not killed, but it is slowed to a crawl.
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += [int(word) for word in _words(group / name) if word.isdecimal()]
    return min(limits)
