"""How many cores this process has, which is the default number of threads.

A kernel keeps a core's vector units busy, so a second thread on that core gains little. And a launch ends with its
slowest task, so an efficiency core can delay all the others. Only physical performance cores count.
"""

import math
import os
from pathlib import Path

from secant.base import system
from secant.base.ranks import launch

ROOT = Path("/")  # of Linux's /proc and /sys


def usable_cpus() -> int:
    """How many threads can run at once."""
    return min([len(system.allowed_cpus()), *_quotas()])


def usable_cores() -> int:
    """The physical performance cores within this process's affinity mask and CPU quota."""
    cores = _cores_among(system.allowed_cpus()) if system.NAME == "linux" else system.performance_cores()
    return min(cores, usable_cpus())


def cores_of_this_rank() -> int:
    """Ranks on one machine share its cores, unless their launcher has bound each to cores of its own."""
    is_bound = launch.local_size > 1 and system.allowed_cpus() != system.allowed_cpus(os.getppid())
    return usable_cores() if is_bound else max(1, usable_cores() // launch.local_size)


def _cores_among(cpus: set[int]) -> int:
    """If none of the CPUs is on a performance core, the efficiency cores count."""
    folders = {cpu: f"sys/devices/system/cpu/cpu{cpu}" for cpu in cpus}
    cpus = cpus & _listed(_text("sys/devices/cpu_core/cpus")) or cpus  # Intel's hybrid CPUs list theirs
    capacities = {cpu: int(_text(f"{folders[cpu]}/cpu_capacity") or 1) for cpu in cpus}  # Arm's rate each core
    fastest = max(capacities.values())
    fast = [cpu for cpu in cpus if 2 * capacities[cpu] >= fastest]
    return len({_text(f"{folders[cpu]}/topology/thread_siblings_list") or cpu for cpu in fast})


def _listed(text: str) -> set[int]:
    """The numbers in a list such as "0-3,8"."""
    ranges = [part.split("-") for part in text.split(",") if part]
    return {cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)}


def _quotas() -> list[int]:
    """The CPU quotas of this process's control groups, in CPUs."""
    pairs = []
    for line in _text("proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        # A container may see its own group as the root, under which its path does not exist.
        for group in (own, *own.parents):
            if not controllers:  # cgroup v2
                pairs.append(_text(f"sys/fs/cgroup/{group}/cpu.max").split())
            elif "cpu" in controllers.split(","):  # v1, mounted as "cpu" or under a name such as "cpu,cpuacct"
                for folder in (f"sys/fs/cgroup/{mount}/{group}" for mount in {"cpu", controllers}):
                    pairs.append([_text(f"{folder}/cpu.cfs_{part}_us") for part in ("quota", "period")])
    return [math.ceil(int(pair[0]) / int(pair[1])) for pair in pairs if list(map(str.isdigit, pair)) == [True] * 2]


def _text(path: str) -> str:
    """What a file of Linux's says, or nothing if this system lacks it."""
    try:
        return os.fsdecode((ROOT / path).read_bytes()).strip() if system.NAME == "linux" else ""
    except OSError:
        return ""
