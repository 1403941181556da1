"""y[i] = terms[i] + factors[i] * y[i - 1], with a thread for each segment of the axis.

A running sum takes all its segments at once: it sums each, runs over those sums, and starts each from the one before.
Any other takes them one after another, since a product of factors may overflow where y does not.
"""

from typing import NamedTuple

from secant.backends.gpu.builder import Builder, Index, Value, Variable
from secant.backends.gpu.dispatch import ACCESS, Dispatches
from secant.backends.gpu.kernels.loops import accumulator_dtype
from secant.backends.gpu.kernels.strided import Strided
from secant.base.dtypes import DType
from secant.base.sizes import ceil_divide, hints
from secant.compiler.views import View
from secant.core.value import ArrayType

SUMMED_SEGMENT = 64
LONGEST_SEGMENT = 16384


class _Arguments(NamedTuple):
    dtype: DType
    threads: tuple[Index, Index, Index]  # outer, segments, inner
    first_segment: Index
    length: Index  # of a segment
    size: Index  # of the axis
    terms: Strided
    factors: Strided | None
    before: Strided | None  # the y at the end of each segment, to go on from
    after: Strided | None  # the same, to be written
    out: Strided | None


def run_recurrence(dispatches: Dispatches, terms: View, factors: View | None, out: View) -> None:
    """All are (outer, size, inner), with any strides. No factors are factors of 1."""
    outer, size, inner = hints(terms.shape)
    if not outer * size * inner:
        return
    length = LONGEST_SEGMENT if factors else SUMMED_SEGMENT
    count = ceil_divide(size, length)
    ends, sums = (View.new(ArrayType((outer, count, inner), accumulator_dtype(out.dtype))) for _ in range(2))

    def run(segments: range, before: View | None = None, after: View | None = None, out: View | None = None) -> None:
        others = [Strided.of(view) if view else None for view in (factors, before, after, out)]
        threads = outer, len(segments), inner
        arguments = _Arguments(terms.dtype, threads, segments.start, length, size, Strided.of(terms), *others)
        work = 3 * ACCESS * min(length, size)
        dispatches.add_for_each(recurrence_kernel, arguments, outer * len(segments) * inner, work)

    if count == 1:
        run(range(1), out=out)
    elif factors:
        for segment in range(count):
            run(range(segment, segment + 1), ends, ends, out)
    else:
        run(range(count), after=sums)
        run_recurrence(dispatches, sums, None, ends)
        run(range(count), before=ends, out=out)


def recurrence_kernel(fn: Builder, x: _Arguments) -> None:
    dtype = accumulator_dtype(x.dtype)
    outer, own, column = fn.unravel(fn.element(x.threads[0] * x.threads[1] * x.threads[2]), x.threads)
    segment = own + x.first_segment

    def load(source: Strided, index: Value) -> Value:
        return fn.convert(source.load(fn, outer, index, column), dtype)

    first, total = segment * x.length, Variable(fn.constant(0, dtype))
    if x.before:
        with fn.when(segment > 0):
            total.value = load(x.before, segment - 1)
    with fn.loop(first, fn.min(first + x.length, x.size)) as i:
        term = load(x.terms, i)
        carried = fn.apply("multiply", load(x.factors, i), total.value) if x.factors else total.value
        total.value = fn.select(i.equals(0 if x.before else first), term, fn.apply("add", term, carried))
        if x.out:
            x.out.store(fn, fn.convert(total.value, x.dtype), outer, i, column)
    if x.after:
        x.after.store(fn, total.value, outer, segment, column)
