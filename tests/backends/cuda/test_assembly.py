"""Every family of kernel that is not on tensor cores compiles to PTX, which assembles without a spill."""

import re
from pathlib import Path

import numpy as np
import pytest

import secant as sc
from secant import nn
from secant.backends.cuda.driver import PORTABLE
from secant.backends.cuda.modules import ptx_of
from secant.backends.gpu import kernels
from secant.backends.gpu.dispatch import Dispatches
from secant.backends.gpu.listing import listing
from secant.tensor import wrap
from tests.backends.cuda.assembling import assemble
from tests.backends.gpu.checks import floats, integers, with_gradients
from tests.backends.gpu.test_attention import CASES, attend
from tests.backends.gpu.test_quantized import CASES as SCHEMES
from tests.backends.gpu.test_quantized import matrix_of

ARCHITECTURES = ["sm_75", "sm_80", "sm_89", "sm_90a", "sm_120"]


def written(x, indices, at):
    x = x.copy()
    x[indices] = 1
    x[at : at + 2] = x[:2]
    return x


def attention(case, with_gradients):
    x, options = CASES[case]
    return attend(x, options, with_gradients), x.flat


def weight_only(case, rows):
    scheme, make = SCHEMES[case]
    return lambda x, *arrays: wrap(matrix_of(scheme, arrays).times(x.value, True)), [floats(rows, 512), *make(scheme)]


# name -> (a function, its arguments, instructions that its PTX must have)
FAMILIES = {
    "elementwise": (lambda x: sc.sin(x) * 2 > sc.exp(x), [floats(64, 64)], ["ld.global.v4", "%ctaid.x", "fma.rn.f32"]),
    "float64": (lambda x: sc.sin(x) ** sc.special.gammaln(x), [floats(9).astype(float)], ["fma.rn.f64"]),
    "narrow": (lambda x, y: sc.pad(x * y, 1), [floats(64, 64).astype(np.float16)] * 2, ["st.global.v4.b16"]),
    "reduction": (nn.softmax, [floats(8, 1000)], ["shfl.sync.bfly", "bar.sync"]),
    "long reduction": (lambda x: sc.sum(x // 3), [integers(100, 300_000)], ["st.shared"]),
    "matmul": (lambda x, y: nn.relu(x @ y), [floats(64, 64)] * 2, ["ld.shared.v4", "fma.rn.f32"]),
    "float64 matmul": (sc.matmul, [floats(64, 64).astype(float)] * 2, ["fma.rn.f64", "bar.sync"]),
    "weight-only GEMM": (*weight_only("iq4_nl", 32), ["ld.shared.v4", "fma.rn.f32"]),
    "weight-only GEMV": (*weight_only("q5_1", 1), ["cvt.f32.f16"]),
    "convolution": (
        with_gradients(lambda x, w: nn.conv2d(x, w, padding=1)),
        [floats(2, 8, 13, 12), floats(12, 8, 3, 3)],
        ["ld.shared.v4"],
    ),
    "gather and scatter": (with_gradients(lambda x, i: x[i], 1), [floats(9, 4), integers(9, 600)], ["st.global"]),
    "writes": (written, [floats(9, 4), integers(9, 3), np.array(2)], ["st.global"]),
    "recurrence": (lambda x: (sc.cumulative_sum(x), sc.cumulative_prod(x)), [floats(300)], ["mul.rn.f32"]),
    "attention": (*attention("window, softcap and sinks", with_gradients=True), ["ld.shared.v4", "bar.sync"]),
    "few keys": (*attention("few keys", with_gradients=False), ["ld.global"]),
    "decoding": (*attention("decoding", with_gradients=False), ["cvt.f32.f16"]),
}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("family", FAMILIES)
def test_it_assembles(family, architecture):
    (function, arguments, instructions), modules = FAMILIES[family], {}

    def render(kernel):
        modules[kernel] = modules.get(kernel) or ptx_of(kernel, architecture).decode()
        return modules[kernel]

    code = listing(sc.trace(function, *arguments).graph, PORTABLE, render)
    assert ".entry kernel" in code and "On the CPU" not in code
    assert ".func" not in code  # nothing is left to a library
    assert [x for x in instructions if x not in code and architecture != "sm_120"] == []  # which moves 64-bit pairs
    assert {assemble(module, architecture).spilled_bytes for module in modules.values()} == {0}


def test_the_families_have_every_kernel(monkeypatch):
    used, add = set(), Dispatches.add
    monkeypatch.setattr(Dispatches, "add", lambda *xs, **named: used.add(xs[1].__name__) or add(*xs, **named))
    for function, arguments, _ in FAMILIES.values():
        listing(sc.trace(function, *arguments).graph, PORTABLE, repr)
    sources = "".join(path.read_text("utf-8") for path in Path(kernels.__file__).parent.rglob("*.py"))
    assert used == set(re.findall(r"^def (\w+_kernel)\(", sources, re.MULTILINE))
