"""The check on first use, with faults planted in the PTX that the GPU is given."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest

import secant as sc
from secant.backends.cuda import backend, modules
from secant.backends.cuda.driver import PORTABLE
from secant.backends.gpu import first_use, kernels
from secant.backends.gpu.dispatch import Dispatches
from secant.backends.gpu.examples import PORTABLE_FAMILIES
from secant.backends.gpu.families import Family
from secant.backends.gpu.kernels.gemm import run_gemm
from secant.backends.gpu.kernels.loops import run_nest
from secant.backends.gpu.listing import listing
from secant.base import source_hash
from secant.core.graph import Var
from secant.core.value import ArrayType, Value
from secant.interpreters.staging import stage
from tests.backends.gpu.checks import floats
from tests.ops.checks import assert_close
from tests.simulator.gpu import Gpu
from tests.simulator.library import Library, Status

LOOPS, MATMUL = (family._replace(examples=lambda f=family: f.examples()[:1]) for family in PORTABLE_FAMILIES[:2])
X, Y = floats(40, 24), floats(24, 36)


@pytest.fixture
def start(cuda_variant, monkeypatch):
    """Opens a GPU with these families as a new process would. Verdicts are this test's own."""
    monkeypatch.setattr(backend, "own_families", lambda gpu: [])

    def open_gpu(*families):
        monkeypatch.setattr(backend, "PORTABLE_FAMILIES", families)
        monkeypatch.setattr(backend, "verdicts_on", functools.cache(backend.verdicts_on.__wrapped__))
        return cuda_variant()

    monkeypatch.setattr(first_use, "SECTION", "gpu_checks_of_tests")
    monkeypatch.setattr(source_hash, "digest", functools.cache(lambda: np.random.default_rng().bytes(16).hex()))
    return open_gpu


def plant(monkeypatch, mark, old, new):
    """Change an instruction in each kernel that has the mark."""
    ptx_of = modules.ptx_of
    monkeypatch.setattr(modules, "ptx_of", lambda *x: re.sub(old, new, ptx) if mark in (ptx := ptx_of(*x)) else ptx)


def places_of_a_right_matmul(device):
    with sc.profile() as profile:
        assert_close(sc.exp(sc.asarray(X, device=device) @ Y), np.exp(X @ Y), 1e-5)
    places = {kernel.name: kernel.where for kernel in profile.kernels}
    return [places["matmul"], places["exp"]]


def test_a_wrong_kernel_is_not_used_and_that_is_remembered(start, monkeypatch):
    plant(monkeypatch, b"ld.shared.v4", rb"(fma\.rn\.f32\s+%\w+, %\w+), (%\w+), (%\w+)", rb"\1, \3, \2")
    with pytest.warns(UserWarning, match="failed a check against the CPU: matmul and convolution"):
        device = start(LOOPS, MATMUL)
    assert places_of_a_right_matmul(device) == ["cpu", device]
    assert sc.devices()[-1].description.endswith("are not used: matmul and convolution")
    monkeypatch.setattr(first_use, "_agrees", None)
    with pytest.warns(UserWarning, match="matmul and convolution"):
        device = start(LOOPS, MATMUL)
    assert places_of_a_right_matmul(device) == ["cpu", device]


def test_without_elementwise_kernels_all_work_is_the_cpus(start, monkeypatch):
    plant(monkeypatch, b"", rb"add\.rn\.f32", b"sub.rn.f32")
    with pytest.warns(UserWarning, match="elementwise ops and reductions"):
        assert places_of_a_right_matmul(start(LOOPS)) == ["cpu", "cpu"]


def test_a_portable_kernel_takes_the_place_of_a_wrong_one(start):
    def without_the_last_term(otherwise, dispatches, nest):
        shape = (*nest.shape[:-1], nest.shape[-1] - 1)
        views = [view.broadcast(nest.shape).sliced((0,) * len(shape), shape, (1,) * len(shape)) for view in nest.views]
        run_nest(dispatches, nest._replace(shape=shape, views=views))

    with pytest.warns(UserWarning, match="CPU: hasty"):
        device = start(Family("hasty", MATMUL.examples, replaces={run_gemm: without_the_last_term}))
    assert places_of_a_right_matmul(device) == [device, device]


def test_a_kernel_that_the_driver_refuses_is_not_used(start, monkeypatch):
    plant(monkeypatch, b"ld.shared.v4", rb"\.target \w+", b".target sm_120")
    with pytest.warns(UserWarning, match="matmul and convolution: .*INVALID_PTX.*the target is not this GPU"):
        device = start(MATMUL)
    assert places_of_a_right_matmul(device) == ["cpu", device]


@pytest.mark.parametrize("status", ["JIT_COMPILER_NOT_FOUND", "JIT_COMPILATION_DISABLED"])
def test_a_driver_with_no_compiler_is_an_error_and_no_kernel_is_blamed(start, monkeypatch, status):
    def refuse(*_):
        raise Status(status)

    with monkeypatch.context() as patch, pytest.raises(sc.DeviceError, match=f"needs the PTX compiler .*{status}"):
        patch.setattr(Library, "cuModuleLoadDataEx", refuse)
        start(MATMUL)
    device = start(MATMUL)
    assert places_of_a_right_matmul(device) == [device, device]


def test_a_profile_leaves_out_the_check(start):
    with sc.profile() as profile:
        start(MATMUL)
    assert not profile.kernels


def test_a_kernel_that_crashes_is_not_used_the_next_time(start, monkeypatch):
    def crash(gpu, launch):
        gpu.failure = 700
        raise Status("ILLEGAL_ADDRESS")

    with monkeypatch.context() as patch, pytest.raises(sc.DeviceError, match="matmul and convolution were checked"):
        patch.setattr(Gpu, "run", crash)
        start(MATMUL)
    with pytest.warns(UserWarning, match="matmul and convolution"):
        device = start(MATMUL)
    assert places_of_a_right_matmul(device) == ["cpu", device]


def test_every_portable_kernel_is_reached_by_the_examples_of_its_family(monkeypatch):
    used, checked, add = set(), set(), Dispatches.add
    monkeypatch.setattr(Dispatches, "add", lambda *xs, **named: used.add(xs[1]) or add(*xs, **named))
    for family in PORTABLE_FAMILIES:
        for function, arrays, _ in family.examples():
            inputs = [Var(ArrayType(x.shape, x.dtype)) for x in arrays]
            graph = stage(lambda *xs, f=function: [y] if isinstance(y := f(*xs), Value) else y, inputs)
            listing(graph, PORTABLE, repr)
        checked |= {generator.__name__ for generator in used if generator.__module__.startswith(family.modules)}
        used.clear()
    sources = "".join(path.read_text("utf-8") for path in Path(kernels.__file__).parent.rglob("*.py"))
    assert checked == set(re.findall(r"^def (\w+_kernel)\(", sources, re.MULTILINE))
