"""softmax(q @ k * scale + bias) @ v, whose scores never reach memory. Each thread keeps one query's sums in registers:

    for each block of keys and values, which the workgroup fetches into its memory:
        for each key:  score it;  if that is the highest yet, scale the sums down;  add its weight and its value

This is the online softmax of Milakov and Gimelshein, as in Dao et al., "FlashAttention".
"""

import math
from typing import Any

from secant.backends.webgpu.shader import ACCESS, BeyondLimits, Dispatches, Shader
from secant.backends.webgpu.wgsl import literal
from secant.base.dtypes import float32
from secant.base.sizes import ceil_divide
from secant.compiler.scalar.floats import largest
from secant.compiler.views import View

WIDEST_HEAD = 64  # a query and its result must fit a thread's registers
MOST_KEYS = 16384  # so that loops stay within the adapter's limit
QUERIES, KEYS = 128, 32  # of a workgroup, and of a block


def run_attention(
    dispatches: Dispatches, q: View, k: View, v: View, bias: View | None, out: View, scale: float
) -> None:
    """All have the same batch axes, then one for queries or keys. The heads' widths are multiples of 4."""
    shape: Any = out.shape
    *batch, queries, _ = shape
    if k.shape[-2] > MOST_KEYS:
        raise BeyondLimits
    grid = (*batch, ceil_divide(queries, QUERIES))
    shader = Shader(dispatches, math.prod(grid), QUERIES, work=int(k.shape[-2] * (k.shape[-1] + v.shape[-1] + ACCESS)))
    *in_batch, block = shader.unravel("group", grid)
    own, count, keys = shader.let(f"{block} * {QUERIES}u + thread"), shader.number(queries), shader.number(k.shape[-2])
    query = shader.let(f"min({own}, {count} - 1u)")

    def places(view: View, row: str, column: str, width: int) -> list[str]:
        strides = list(map(shader.number, view.strides))
        moves = [f"{index} * {stride}" for index, stride in zip((*in_batch, row, column), strides)]
        first = shader.let(" + ".join([shader.number(view.offset), *moves]))
        return [f"{first} + {i}u * {strides[-1]}" for i in range(width)]

    def fours(view: View, row: str, column: str, width: int) -> list[str]:
        loaded = [shader.load(view.buffer, place) for place in places(view, row, column, width)]
        return [shader.let(f"vec4({', '.join(loaded[i : i + 4])})") for i in range(0, width, 4)]

    def apply(name: str, *operands: str) -> str:
        return shader.apply(name, operands, [float32] * len(operands))

    key_width, value_width = int(k.shape[-1]) // 4, int(v.shape[-1]) // 4
    key_block, value_block = (shader.shared("vec4<f32>", KEYS * width) for width in (key_width, value_width))
    asked, sums = fours(q, query, "0u", 4 * key_width), [shader.var("vec4(0.0f)") for _ in range(value_width)]
    highest, total = shader.var(literal(-largest(float32), float32)), shader.var("0.0f")
    with shader.loop("0u", keys, f"{KEYS}u") as first:
        shader.line("workgroupBarrier();")
        for view, memory, width in ((k, key_block, key_width), (v, value_block, value_width)):
            with shader.loop("thread", f"{KEYS * width}u", f"{QUERIES}u") as i:
                (four,) = fours(view, f"min({first} + {i} / {width}u, {keys} - 1u)", f"({i} % {width}u * 4u)", 4)
                shader.line(f"{memory}[{i}] = {four};")
        shader.line("workgroupBarrier();")
        with shader.loop("0u", f"min({KEYS}u, {keys} - {first})") as key:
            terms = " + ".join(f"{four} * {key_block}[{key} * {key_width}u + {i}u]" for i, four in enumerate(asked))
            score = apply("multiply", f"dot({terms}, vec4(1.0f))", literal(scale, float32))
            if bias:
                score = apply("add", score, shader.load(bias.buffer, *places(bias, query, f"({first} + {key})", 1)))
            with shader.block(f"if ({apply('less', highest, score)})"):
                factor = apply("exp", apply("subtract", highest, score))
                shader.line(" ".join([*(f"{name} *= {factor};" for name in (total, *sums)), f"{highest} = {score};"]))
            weight = apply("exp", apply("subtract", score, highest))
            shader.line(f"{total} += {weight};")
            for n, four in enumerate(sums):
                shader.line(f"{four} += {weight} * {value_block}[{key} * {value_width}u + {n}u];")
    with shader.block(f"if ({own} < {count})"):
        share = apply("reciprocal", total)
        for four, place in zip(sums, places(out, query, "0u", 4 * value_width)[::4]):
            shader.store_four(out.buffer, place, [apply("multiply", f"{four}.{lane}", share) for lane in "xyzw"])
    shader.finish()
