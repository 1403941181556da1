"""Finding and opening an adapter, and what happens when it fails."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import secant as sc
from secant.core.backend import backend_of
from tests.ops.checks import assert_exact

X = np.linspace(-1, 1, 4096, dtype=np.float32).reshape(64, 64)


def test_the_adapter_is_named():
    adapter = next(device for device in sc.devices() if device.name == "webgpu")
    assert adapter.description == backend_of["webgpu"].device.driver.name
    assert adapter.is_software == any(
        name in adapter.description for name in ("llvmpipe", "SwiftShader", "Basic Render")
    )


def test_a_lost_device_is_an_error_from_then_on(variant):
    name = variant()
    x = sc.asarray(X, device=name) + 1
    backend_of[name].device.driver.handle.destroy()
    for use in (lambda: np.asarray(x), lambda: x * 2, lambda: sc.synchronize(name)):
        with pytest.raises(sc.DeviceError, match="was lost"):
            use()


def run_script(script, **environment):
    prelude = "import os, sys, numpy as np, secant as sc\nones = lambda n: sc.ones(n, device='webgpu')\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(script)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


ATTEMPT = """
    try:
        ones(5000)
    except sc.SecantError as error:
        print(type(error).__name__, error, [device.name for device in sc.devices()])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it hides Vulkan's drivers")
def test_no_adapter_is_an_error_that_names_the_way_out():
    said = run_script(ATTEMPT, VK_ICD_FILENAMES="/nonexistent", VK_DRIVER_FILES="/nonexistent")
    assert "DeviceError" in said and "mesa-vulkan-drivers" in said and "['cpu', 'reference']" in said


def test_no_wgpu_is_an_error_that_names_the_extra():
    said = run_script("    sys.modules['wgpu'] = None" + ATTEMPT)
    assert "secant[gpu]" in said and "['cpu', 'reference']" in said


def test_an_unknown_adapter_is_refused(variant, settings):
    settings(gpu_adapter="no such card")
    with pytest.raises(sc.DeviceError, match="but the adapters are 0: "):
        variant()


def test_a_script_that_ends_with_work_in_flight_waits_for_it():
    script = """
        import atexit
        from secant.backends.gpu.device import Device

        busy, submit = [], Device.submit
        Device.submit = lambda gpu, *copies: (submit(gpu, *copies), busy.append(gpu))
        atexit.register(lambda: print(busy[-1]._unawaited))  # the first registered is the last to run
        x = ones(5000)
        busy.clear()  # opening the device submits too
        while not busy:
            x = sc.tan(x)
    """
    assert run_script(script, MESA_SHADER_CACHE_DISABLE="true") == "0\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_forked_child_is_refused_and_its_parent_goes_on():
    script = """
        x = ones(5000) + 1
        if not os.fork():
            for use in (lambda: np.asarray(x), lambda: x * 2):
                try:
                    use()
                except sc.DeviceError as error:
                    print(error)
            sys.exit(0 if float(sc.ones(3).sum()) == 3 else 1)
        print(os.wait()[1], float(x.sum()))
    """
    said = run_script(script, SECANT_GPU_LIMITS="adapter")
    assert said.count("forked") == 2 and said.endswith("0 10000.0\n")


def test_too_little_memory_is_an_error_after_which_work_goes_on(variant, monkeypatch):
    name = variant()
    handle = backend_of[name].device.driver.handle
    x, create = sc.asarray(X, device=name) + 1, handle.create_buffer

    def create_within_a_mebibyte(size, usage):
        if size > 1 << 20:
            raise sys.modules["wgpu"].GPUValidationError("Validation Error\n\nCaused by:\n  Not enough memory left.")
        return create(size=size, usage=usage)

    monkeypatch.setattr(handle, "create_buffer", create_within_a_mebibyte)
    with pytest.raises(sc.OutOfMemoryError, match="not enough memory"):
        x.reshape(-1, 1) * x.reshape(-1)
    assert_exact(x, X + 1)
