"""The runtime and the kernels, compiled for each system, call nothing that it lacks."""

import re

import numpy as np
import pytest

import secant as sc
from secant import nn
from secant.backends.cpu.runtime import system_calls, timing
from secant.backends.cpu.runtime.entry_point import PYTHON_FUNCTIONS, generate_runtime
from secant.backends.cpu.runtime.launch import TASK_PARAMETERS, generate
from secant.backends.llvm.builder import Module
from secant.backends.llvm.codegen import compile_ir
from secant.base import system
from secant.compiler.scalar.forms import transcendentals
from secant.compiler.views import Buffer
from tests.backends.cpu.instruction_sets import SETS, assembly_for

TARGETS = {
    "macOS on Arm": SETS["neon"]._replace(system="darwin", cpu="apple-m1"),
    "Linux on Arm": SETS["neon"]._replace(system="linux"),
    "Windows with AVX2": SETS["avx2"]._replace(system="win32"),
    "Windows with SSE2": SETS["sse2"]._replace(system="win32"),
}
OWN_FUNCTIONS = {
    "linux": {"clock_gettime", "sched_yield"},
    "darwin": {"clock_gettime", "sched_yield", "bzero"},
    "win32": {"QueryPerformanceCounter", "QueryPerformanceFrequency", "SwitchToThread", "__chkstk"},
}
MAGIC_NUMBERS = {"linux": b"\x7fELF", "darwin": b"\xcf\xfa\xed\xfe", "win32": b"\x7fELF"}


@pytest.fixture(params=TARGETS)
def target(request):
    return TARGETS[request.param]


def external_symbols(assembly, target):
    """What is called, jumped to or has its address taken, but is not defined."""
    text = assembly.decode()
    named = re.findall(r"(?m)^\s+(?:bl?\s+|(?:callq|jmp)\s+|movabsq\s+\$|adrp\s+\w+, (?::got:)?)([A-Za-z_]\w*)", text)
    undefined = set(named) - set(re.findall(r"(?m)^(\w+):", text))
    return {name.removeprefix("_") if target.system == "darwin" else name for name in undefined}


def test_the_runtime_and_the_profiler_call_only_python_and_that_system(target):
    stamp = generate(timing._stamp_kernel, (Buffer(sc.int64, 9), 0, 0), TASK_PARAMETERS, target)
    sources = [str(generate_runtime(Module(target))), str(stamp)]
    called = external_symbols(b"".join(compile_ir(ir, target, assembly=True) for ir in sources), target)
    assert "PyEval_SaveThread" in called
    assert called <= {*PYTHON_FUNCTIONS, *system_calls.C_FUNCTIONS, *OWN_FUNCTIONS[target.system]}
    assert compile_ir(sources[0], target).startswith(MAGIC_NUMBERS[target.system])


def many_kernels(x, w, doubles):
    features = nn.max_pool(nn.relu(nn.conv(nn.conv(x, w, padding=1), w[:, :1], groups=16)), 2)
    tokens = nn.layer_norm(features.reshape(16, -1).T, 16)
    attended = nn.softmax(tokens @ tokens.T) @ tokens
    whole = (attended * 99).astype(sc.int64)
    narrow = [attended.astype(dtype) % 3 for dtype in (sc.float16, sc.bfloat16)] + [doubles.astype(sc.float16)]
    floats = sc.sin(doubles) ** sc.cos(doubles) + sc.hypot(doubles, 2) + sc.round(doubles) + 10**doubles
    return attended.cumsum(0), attended.argmax(1), sc.sort(attended), whole // whole.T[0, 0], narrow, floats


def other_kernels(x, w, doubles):
    matrix, places = x[0, 0], (doubles[:12] * 5).astype(sc.int32)
    _, states = sc.scan(lambda state, step: (sc.sin(state) + step, state), doubles[0], doubles)
    factors = sc.linalg.solve(matrix, matrix), sc.linalg.eigh(matrix), sc.fft.rfft(matrix)
    moved = sc.segment_sum(matrix, places, 6), sc.searchsorted(doubles, doubles), sc.image.resize(w, (5, 7))
    return states, factors, moved


@pytest.mark.parametrize("function", [many_kernels, other_kernels])
def test_kernels_call_only_what_every_c_library_has(function, target, monkeypatch):
    examples = np.ones((1, 16, 12, 12), np.float32), np.ones((16, 16, 3, 3), np.float32), np.ones(50)
    called = external_symbols(assembly_for(sc.trace(function, *examples), target, monkeypatch), target)
    assert "sin" in called
    assert called <= {*system_calls.C_FUNCTIONS, *OWN_FUNCTIONS[target.system]}


def numerical_kernels(x, stack):
    systems = [(sc.linalg.inv(a), sc.linalg.slogdet(a), sc.linalg.cholesky(a)) for a in (x, stack)]
    spectra = sc.linalg.qr(x), sc.linalg.eigvalsh(x), sc.linalg.svdvals(x), sc.fft.rfft2(x), sc.fft.irfft(x, 8198)
    return systems, spectra, sc.random.Generator(0).permutation(50_000), sc.image.resize(stack, (5, 7))


@pytest.mark.parametrize("name", ["macOS on Arm", "Windows with AVX-512"])
def test_numerical_kernels_compile_for_the_narrowest_vectors_and_the_widest(name, monkeypatch):
    target = (TARGETS | {"Windows with AVX-512": SETS["avx512"]._replace(system="win32")})[name]
    traced = sc.trace(numerical_kernels, np.eye(40, dtype=np.float32), np.ones((9, 3, 3)))
    called = external_symbols(assembly_for(traced, target, monkeypatch), target)
    assert "log" in called
    assert called <= {*system_calls.C_FUNCTIONS, *OWN_FUNCTIONS[target.system]}


def test_this_systems_c_library_has_them_all():
    assert set(transcendentals) <= set(system_calls.C_FUNCTIONS)
    assert all(system_calls.addresses_in(system.c_library(), system_calls.C_FUNCTIONS).values())
