import subprocess
import sys

import pytest

import secant as sc
from secant.base.config import Config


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


@pytest.mark.parametrize("sign", ["sys.abiflags = 't'", "sys.version += ' free-threading build'"])
def test_free_threaded_python_is_refused_at_import(sign):
    program = f"import sys; {sign}; import secant"
    child = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert "ImportError: secant does not run on free-threaded" in child.stderr
