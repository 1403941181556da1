"""A while loop over small arrays as one launch. Whether it can be one shows only in writing its kernel, so each way to
fill the vectors is tried in turn."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from secant.backends.cpu.kernels.fused_loop.arrays import Arrays, InMemory
from secant.backends.cpu.kernels.fused_loop.kernel import Emitter, Optimizer, indexed_inputs, report_kernel
from secant.backends.cpu.kernels.fused_loop.vectorizing import Batched, CannotFuseError, Packed, Vectorizer, require
from secant.backends.cpu.kernels.loops import width_for
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.data import failure_of
from secant.backends.cpu.runtime.launch import Arguments, Computed, Generated, Launch
from secant.base.config import config
from secant.base.sizes import Shape, ceil_divide, hint, is_one, product, same, structural_key
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View, merged_axes
from secant.core.graph import Var

SMALLEST_BATCH = 8
INDEPENDENT_VECTORS = 4  # so many in flight hide the latency of an op
TASKS_A_THREAD = 32  # entries that stop by themselves make tasks of very different lengths


def fuse_loop(lowering: Lowering, group: Group, operands: Sequence[View], optimized: Optimizer) -> bool:
    """Add the loop as one launch, if it can be one."""
    assert group.anchor is not None
    params = group.anchor.params
    indexed = indexed_inputs(optimized(params["condition"]), optimized(params["body"]))
    state = [var for place, var in enumerate(group.anchor.outputs, params["fixed"]) if place not in indexed]
    for batch in [*_batches(state), ()]:
        with suppress(CannotFuseError):
            _launch(lowering, group, operands, optimized, indexed, batch, _width(lowering, state, batch))
            return True
    return False


def _batches(state: Sequence[Var]) -> list[Shape]:
    """The shapes that might be a batch: the leading or the trailing axes of the state. The largest first."""
    ends = [part for var in state for axis in range(var.ndim) for part in (var.shape[: axis + 1], var.shape[axis:])]
    ends = [part for part in ends if hint(product(part)) >= SMALLEST_BATCH and not any(map(is_one, part))]
    return sorted({structural_key(part): part for part in ends}.values(), key=lambda part: -hint(product(part)))


def _width(lowering: Lowering, state: Sequence[Var], batch: Shape) -> int:
    """How many entries of the batch run together. Each has its own lanes, so no result depends on this."""
    entries, lanes = hint(product(batch)), width_for(lowering.target)
    each = sum(hint(var.size) // entries * ceil_divide(var.dtype.itemsize, 4) for var in state)
    vectors = min(INDEPENDENT_VECTORS, lowering.target.registers // max(4 * each, 1), entries // lanes)
    return lanes << max(vectors.bit_length() - 1, 0)


def _tasks(entries: int, width: int) -> tuple[int, int]:
    """A task's entries of the batch, and the number of tasks."""
    each = max(ceil_divide(entries, width * TASKS_A_THREAD * config.num_threads), 1) * width
    return each, max(ceil_divide(entries, each), 1)


@contextmanager
def _vectorizer(arguments: Arguments, batch: Shape, width: int, task_entries: Computed) -> Iterator[Vectorizer]:
    fn = arguments.fn
    if not batch:
        yield Packed(fn, arguments.size)
        return
    entries, each = arguments.number(product(batch)), arguments.number(task_entries)
    start = arguments.task * each
    with fn.loop(start, fn.min(start + each, fn.max(entries, 1)), width) as first:
        yield Batched(fn, arguments.size, batch, width, first, fn.min(entries - first, width))


def _launch(
    lowering: Lowering,
    group: Group,
    operands: Sequence[View],
    optimized: Optimizer,
    indexed: set[int],
    batch: Shape,
    width: int,
) -> None:
    """Nothing is added to the lowering until the kernel is written. Till then, new buffers stand in for copies."""
    assert group.anchor is not None
    node, arguments = group.anchor, Arguments(lowering.target)
    fixed, (task_entries, tasks) = node.params["fixed"], Computed.parts(2, _tasks, product(batch), width)
    dense = {place: View.new(x.type) for place, x in enumerate(operands[:fixed]) if place in indexed and _is_strided(x)}
    results = [View.new(var.type) for var in node.outputs]
    with _vectorizer(arguments, batch, width, task_entries) as vectorizer:
        arrays = Arrays(vectorizer, arguments)
        kept = enumerate(results, fixed)
        in_place = {place: x for place, x in kept if place in indexed or not vectorizer.fits(x.shape)}
        dense |= {place: View.new(x.type) for place, x in enumerate(operands) if _splits_batch(vectorizer, x)}
        dense = {place: x for place, x in dense.items() if place not in in_place}
        inputs = [arrays.given((dense | in_place).get(place, x)) for place, x in enumerate(operands)]
        arrays.writable = {inputs[place].pointer for place in in_place}
        arrays.write_only = {inputs[place].pointer: x.shape for place, x in in_place.items() if batch}
        emitter = Emitter(arrays, lowering.view, optimized)
        for x, result in zip(emitter.loop(inputs, **node.params), results):
            if isinstance(x, InMemory):
                require(x.pointer is arrays.given(result).pointer)
            else:
                arrays.store(arrays.given(result), x)

    for place, copy in dense.items():
        lowering.copy(operands[place], copy)
    owned = {x.buffer: lowering.writable(group, place) for place, x in in_place.items()}
    results = [owned.get(x.buffer, x) for x in results]
    words = tuple(
        owned[word].buffer if isinstance(word, Buffer) and word in owned else word for word in arguments.words
    )
    failures = [failure for _, failure in emitter.checks]
    for failure in failures:
        lowering.copy(View(None, 0, (), ()), View(failure, 0, (), ()))
    written = [*failures, *(x.buffer for x in results if x.buffer)]
    lowering.steps.append(Launch(Generated.of(arguments), words, tasks if batch else 1, written, is_unbounded=True))
    for check, failure in emitter.checks:
        on_failure = functools.partial(failure_of, check.params["complaint"], check.params["high"])
        lowering.steps.append(Launch(report_kernel, failure, 1, [], on_failure))
    lowering.holds(node.outputs, results)


def _is_strided(x: View) -> bool:
    """Whether the rows of a sequence are better copied first, as those of a transposed one are."""
    row = replace(x, shape=x.shape[1:], strides=x.strides[1:])
    return x.buffer is not None and not row.is_dense and not any(same(stride, 0) for stride in x.strides)


def _splits_batch(vectorizer: Vectorizer, x: View) -> bool:
    """Whether the batch's axes are not one run of strides, as where a row is broadcast over a grid."""
    return vectorizer.fits(x.shape) and len(merged_axes(x.shape, [x.strides], vectorizer.batch_axes(x.shape))) > 1
