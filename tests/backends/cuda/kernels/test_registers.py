"""NVIDIA's assembler takes the tensor-core kernels that large problems get, and keeps their values in registers."""

import pytest

from secant.backends.cuda.driver import PORTABLE
from secant.backends.cuda.gpus import H100, Gpu
from secant.backends.cuda.kernels.families import own_families
from secant.backends.gpu.families import with_families
from secant.backends.gpu.listing import listing
from secant.backends.gpu.llvm_dialect import ptx
from secant.base.dtypes import bfloat16, float32, int8
from secant.core.graph import Var
from secant.core.value import ArrayType
from secant.interpreters.staging import stage
from secant.nn import conv2d, gelu, scaled_dot_product_attention
from secant.tensor import wrap
from tests.backends.cuda.assembling import assemble
from tests.backends.cuda.kernels.test_tensor_core_gemm import times
from tests.backends.gpu.checks import with_gradients

A100 = Gpu("A100", (8, 0), 108, 163 << 10)
RTX_4090, RTX_5090 = Gpu("RTX 4090", (8, 9), 128, 99 << 10), Gpu("RTX 5090", (12, 0), 170, 99 << 10)

WORK = {
    "layer": (with_gradients(lambda x, w, bias: gelu(x @ w + bias)), [(4096, 768), (768, 3072), (3072,)]),
    "odd": (times, [(2001, 1001), (1001, 2001)]),
    "bytes": (times, [(2048, 1024), (1024, 2048)]),
    "conv": (with_gradients(lambda x, w: conv2d(x, w, padding=1)), [(64, 128, 28, 28), (128, 128, 3, 3)]),
    "attention": (
        with_gradients(lambda *xs: scaled_dot_product_attention(*xs, is_causal=True), 3),
        [(8, 8, 512, 128)] * 3,
    ),
}


def usages(work, dtype, gpu):
    (function, shapes), found = WORK[work], {}

    def on_values(*values):
        results = function(*map(wrap, values))
        return [x.value for x in (results if isinstance(results, tuple) else [results])]

    def record(kernel):
        if kernel.dynamic_shared_bytes and kernel not in found:
            assert kernel.dynamic_shared_bytes <= gpu.shared_bytes
            found[kernel] = assemble(ptx(kernel, gpu.architecture), gpu.architecture)
        return ""

    graph = stage(on_values, [Var(ArrayType(shape, dtype)) for shape in shapes])
    listing(graph, with_families(PORTABLE, own_families(gpu)), record)
    return list(found.values())


@pytest.mark.parametrize(
    ("work", "dtype", "gpu"),
    [
        *((work, dtype, H100) for work in ("layer", "conv", "attention") for dtype in (bfloat16, float32)),
        ("layer", float32, A100),
        ("layer", bfloat16, RTX_4090),
        ("odd", bfloat16, RTX_5090),
        ("odd", int8, A100),
        ("bytes", int8, H100),
    ],
    ids=lambda x: getattr(x, "name", x),
)
def test_nothing_spills(work, dtype, gpu):
    assert {usage.stack_bytes for usage in usages(work, dtype, gpu)} == {0}
