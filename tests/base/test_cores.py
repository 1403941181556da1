"""The default number of threads, on made-up machines."""

import psutil
import pytest

from secant.base import cores, system


@pytest.fixture
def linux(tmp_path, monkeypatch):
    """`linux(cpus, files)` is a machine whose affinity mask has those CPUs, and whose /sys has those files."""

    def make(cpus, files):
        monkeypatch.setattr(system, "NAME", "linux")
        monkeypatch.setattr(system, "allowed_cpus", lambda process=0: set(cpus))
        monkeypatch.setattr(cores, "ROOT", tmp_path)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return make


def each_cpu(name, texts):
    return {f"sys/devices/system/cpu/cpu{cpu}/{name}": text for cpu, text in enumerate(texts)}


def siblings(texts):
    return each_cpu("topology/thread_siblings_list", texts)


EIGHT_CORES_OF_TWO_THREADS = siblings([f"{cpu % 8},{cpu % 8 + 8}" for cpu in range(16)])
SIX_FAST_AND_EIGHT_SLOW = siblings([*(f"{cpu & ~1}-{cpu | 1}" for cpu in range(12)), *range(12, 20)]) | {
    "sys/devices/cpu_core/cpus": "0-11"
}


@pytest.mark.parametrize(
    ("cpus", "files", "expected"),
    [
        (range(16), {}, 16),
        (range(16), EIGHT_CORES_OF_TWO_THREADS, 8),
        ([0, 1, 2, 3], EIGHT_CORES_OF_TWO_THREADS, 4),
        ([0, 1, 8, 9], EIGHT_CORES_OF_TWO_THREADS, 2),
        (range(20), SIX_FAST_AND_EIGHT_SLOW, 6),
        (range(12, 20), SIX_FAST_AND_EIGHT_SLOW, 8),
        (range(8), each_cpu("cpu_capacity", [414] * 4 + [1002] * 2 + [1024] * 2), 4),
        (range(3), each_cpu("cpu_capacity", [414] * 4 + [1024] * 4), 3),
    ],
)
def test_only_the_physical_performance_cores_in_the_affinity_mask_count(linux, cpus, files, expected):
    linux(cpus, files)
    assert (cores.usable_cores(), cores.usable_cpus()) == (expected, len(cpus))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000", "pod/cpu.max": "200000 100000", "pod/app/cpu.max": "800000 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/job/step/cpu.cfs_quota_us": "300000", "cpu/job/step/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu,cpuacct/job/cpu.cfs_quota_us": "200000", "cpu,cpuacct/job/cpu.cfs_period_us": "50000"}, 4),
        ({"cpu/other/cpu.cfs_quota_us": "100000", "cpu/other/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_the_cpu_quota_is_respected(linux, files, expected):
    membership = {"proc/self/cgroup": "3:cpuset:/other\n2:cpu,cpuacct:/job/step\n0::/pod/app"}
    linux(range(64), membership | {f"sys/fs/cgroup/{name}": text for name, text in files.items()})
    assert cores.usable_cores() == cores.usable_cpus() == expected


@pytest.mark.parametrize(("logical", "physical", "expected"), [(16, 8, 8), (8, 8, 8), (20, 14, 6), (4, None, 4)])
def test_windows_tells_performance_cores_by_their_two_threads(monkeypatch, logical, physical, expected):
    monkeypatch.setattr(system, "NAME", "win32")
    monkeypatch.setattr(system, "allowed_cpus", lambda: set(range(logical)))
    monkeypatch.setattr(psutil, "cpu_count", lambda **kind: physical if kind else logical)
    assert cores.usable_cores() == expected


def test_this_machine_has_some_and_no_more_than_its_cpus():
    assert 1 <= cores.usable_cores() <= cores.usable_cpus() <= psutil.cpu_count()


def test_ranks_on_one_machine_divide_its_cores(linux, monkeypatch):
    linux(range(8), {})
    monkeypatch.setattr("os.getppid", lambda: 1)
    monkeypatch.setattr(cores, "launch", cores.launch._replace(size=4, local_size=4))
    assert cores.cores_of_this_rank() == 2
    monkeypatch.setattr(system, "allowed_cpus", lambda process=0: set(range(32 if process else 8)))  # it is bound
    assert cores.cores_of_this_rank() == 8
