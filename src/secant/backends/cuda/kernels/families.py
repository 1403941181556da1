"""Which of these kernels a GPU can run, and the examples on which it must show that they are right."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from secant.backends.cuda.gpus import Gpu
from secant.backends.cuda.kernels import attention, gemm
from secant.backends.gpu.families import Example, Family
from secant.backends.gpu.kernels.attention.backward import run_attention_backward
from secant.backends.gpu.kernels.attention.forward import run_attention
from secant.backends.gpu.kernels.gemm import run_gemm
from secant.backends.gpu.target import Launcher
from secant.base.dtypes import DType, bfloat16, float16, float32, int8, int32
from secant.composites.attention import Operands, Options, attention_backward, fused_attention
from secant.core.value import Value
from secant.primitives.accumulation import accumulated_in
from secant.primitives.matmul import matmul, swap_last

FIRST_WITH_MMA = (8, 0)  # and with `cp.async`, bfloat16 and TF32
WITH_WGMMA = {(9, 0)}
# Where three products in TF32 beat one in float32: A100, A30, H100 and H200. Consumer cards do both at the same rate.
WITH_FAST_TF32 = {(8, 0), (9, 0)}


def own_families(gpu: Gpu) -> list[Family]:
    """A later one is asked first, and leaves what it does not handle to those before it."""
    if gpu.capability < FIRST_WITH_MMA:
        return []
    instructions = {"mma": gemm.WARP_TILES} | ({"wgmma": gemm.WARPGROUP_TILES} if gpu.capability in WITH_WGMMA else {})
    families = []
    attentions: list[Launcher] = [run_attention, run_attention_backward]
    for splits in [True, False] if gpu.capability in WITH_FAST_TF32 else [False]:
        kind = "float32" if splits else "narrow"
        for instruction, tiles in instructions.items():
            launchers = {run_gemm: partial(gemm.run_gemm, gpu, tiles, splits)}
            families.append(Family(f"{kind} matmul by {instruction}", partial(_matmuls, gpu, splits), launchers))
        launchers = {run: partial(attention.run_on_mma, run, splits) for run in attentions}
        families.append(Family(f"{kind} attention by mma", partial(_attentions, splits), launchers))
    return families


def _random(dtype: DType, *shapes: Sequence[int]) -> list[np.ndarray]:
    generator, largest = np.random.default_rng(0), 127 if dtype == int8 else 1
    return [generator.uniform(-largest, largest, shape).astype(dtype) for shape in shapes]


def _matmul(x: Value, y: Value) -> Value:
    return matmul(x, y, **accumulated_in(int32 if x.dtype == int8 else float32, x, y))


def _matmuls(gpu: Gpu, splits: bool) -> list[Example]:
    """One has a large tile for each processor. The others read each operand in the other direction."""
    large, *others = [float32, float32, float32] if splits else [bfloat16, float16, int8]
    return [
        Example(_matmul, _random(large, (gpu.processors * 128, 72), (72, 128 if splits else 256))),
        Example(lambda x, y: _matmul(swap_last(x), y), _random(others[0], (328, 40), (328, 24))),
        Example(lambda x, y: _matmul(x, swap_last(y)), _random(others[1], (33, 144), (21, 144))),
    ]


def _attention_and_gradients(query: Value, key: Value, value: Value, d_output: Value) -> list[Value]:
    x, options = Operands(query, key, value), Options(0.5, window=(None, 0))
    output, peak, log_sum = fused_attention(x, options)
    given = d_output.astype(float32), peak, peak, log_sum, *x.flat
    return [output, *attention_backward(*given, options=options, varying=Operands._fields[:3])]


def _attentions(splits: bool) -> list[Example]:
    arrays = _random(float32 if splits else bfloat16, *[(1, 1, 40, 32)] * 4)
    return [Example(_attention_and_gradients, arrays, 1e-5 if splits else 1e-2)]
