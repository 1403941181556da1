import os
import subprocess
import sys

import pytest

import secant as sc
from secant.base.config import Config, usable_cores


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
def test_the_default_thread_count_respects_the_cpu_quota(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in (files | {"membership": "3:cpuset:/other\n2:cpu,cpuacct:/job/step\n0::/pod/app"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path, tmp_path / "membership") == expected


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "100000"])
def test_a_bad_thread_count_names_its_variable(monkeypatch, text):
    monkeypatch.setenv("SECANT_NUM_THREADS", text)
    with pytest.raises(sc.ArgumentError, match="SECANT_NUM_THREADS"):
        _ = Config().num_threads


def test_a_cache_folder_that_is_no_path_is_named():
    with pytest.raises(sc.DTypeError, match="cache_dir must be a string or a Path, not None"):
        Config().cache_dir = None


def test_a_misspelt_setting_is_an_error():
    with pytest.raises(sc.ArgumentError, match="num_threads"):
        sc.config.threads = 2


def test_the_default_float_reaches_jitted_functions(settings):
    half = sc.jit(lambda n: n * 0.5)
    assert half(sc.asarray(3)).dtype == sc.float32
    settings(default_float=sc.float64)
    assert half(sc.asarray(3)).dtype == sc.asarray(0.1).dtype == sc.float64


def test_ranks_on_one_machine_divide_its_cores(monkeypatch):
    module = sys.modules[Config.__module__]
    monkeypatch.delenv("SECANT_NUM_THREADS", raising=False)
    monkeypatch.setattr(module, "usable_cores", lambda: 8)
    monkeypatch.setattr(module, "launch", module.launch._replace(size=4, local_size=4))
    monkeypatch.setattr("os.sched_getaffinity", lambda process: {0}, raising=False)
    assert Config().num_threads == 2
    monkeypatch.setattr("os.sched_getaffinity", lambda process: {process})  # bound apart from its launcher
    assert Config().num_threads == 8


def test_free_threaded_python_is_refused_at_import():
    program = "import sys; sys.abiflags = 't'; import secant"
    child = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert "ImportError: secant does not run on free-threaded" in child.stderr
