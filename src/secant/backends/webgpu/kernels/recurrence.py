"""y[i] = terms[i] + factors[i] * y[i - 1], with a thread for each stretch of the axis.

A running sum takes all its stretches at once: it sums each, runs over those sums, and starts each from the one before.
Any other takes them in turn, since a product of factors may overflow where y does not.
"""

import math
from typing import Any

from secant.backends.webgpu.kernels.loops import accumulator_dtype
from secant.backends.webgpu.shader import ACCESS, THREADS, Dispatches, Shader
from secant.backends.webgpu.wgsl import literal
from secant.base.sizes import ceil_divide
from secant.compiler.views import View
from secant.core.value import ArrayType

SUMMED_STRETCH = 64
LONGEST_STRETCH = 16384


def run_recurrence(dispatches: Dispatches, terms: View, factors: View | None, out: View) -> None:
    """All are (outer, size, inner), with any strides. No factors are factors of 1."""
    outer, size, inner = map(int, terms.shape)
    if not outer * size * inner:
        return
    length = LONGEST_STRETCH if factors else SUMMED_STRETCH
    count = ceil_divide(size, length)
    ends, sums = (View.new(ArrayType((outer, count, inner), accumulator_dtype(out.dtype))) for _ in range(2))
    if count == 1:
        _stretches(dispatches, terms, factors, length, range(1), out=out)
    elif factors:
        for stretch in range(count):
            _stretches(dispatches, terms, factors, length, range(stretch, stretch + 1), ends, ends, out)
    else:
        _stretches(dispatches, terms, None, length, range(count), after=sums)
        run_recurrence(dispatches, sums, None, ends)
        _stretches(dispatches, terms, None, length, range(count), before=ends, out=out)


def _stretches(
    dispatches: Dispatches,
    terms: View,
    factors: View | None,
    length: int,
    which: range,
    before: View | None = None,
    after: View | None = None,
    out: View | None = None,
) -> None:
    """`before` and `after` hold the y at the end of each stretch: to go on from, and to be written."""
    shape: Any = (terms.shape[0], len(which), terms.shape[2])
    work, dtype = 3 * ACCESS * min(length, int(terms.shape[1])), accumulator_dtype(terms.dtype)
    shader = Shader(dispatches, ceil_divide(math.prod(shape), THREADS), work=work)
    outer, own, column = shader.unravel(shader.element(math.prod(shape)), shape)
    stretch, steps = shader.let(f"{own} + {shader.number(which.start)}"), shader.number(length)

    def place(view: View, index: str) -> tuple[Any, str]:
        moves = [f"{at} * {shader.number(stride)}" for at, stride in zip((outer, index, column), view.strides)]
        return view.buffer, " + ".join([shader.number(view.offset), *moves])

    def load(view: View, index: str) -> str:
        return shader.convert(shader.load(*place(view, index)), view.dtype, dtype)

    first, total = shader.let(f"{stretch} * {steps}"), shader.var(literal(0, dtype))
    if before:
        shader.line(f"if ({stretch} > 0u) {{ {total} = {load(before, f'({stretch} - 1u)')}; }}")
    with shader.loop(first, f"min({first} + {steps}, {shader.number(terms.shape[1])})") as i:
        term = load(terms, i)
        carried = shader.apply("multiply", [load(factors, i), total], [dtype] * 2) if factors else total
        following = shader.apply("add", [term, carried], [dtype] * 2)
        shader.line(f"{total} = select({following}, {term}, {i} == {'0u' if before else first});")
        if out:
            shader.store(*place(out, i), shader.convert(total, dtype, out.dtype))
    if after:
        shader.store(*place(after, stretch), total)
    shader.finish()
