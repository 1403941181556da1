"""Which convolutions and 8-bit matmuls go to the direct kernel, and how they are cut into tasks."""

import math
from collections.abc import Sequence

from secant.backends.cpu.kernels.access import Axis, axes_of, inner_stride, single_axis
from secant.backends.cpu.kernels.blocks import LONG_RUN, SLAB_K
from secant.backends.cpu.kernels.direct import (
    BLOCK_ROWS,
    MOST_OPERANDS,
    STAGE_PARAMETERS,
    TABLE_STEP,
    Direct,
    DirectTasks,
    Form,
    direct_kernel,
    direct_stage,
    fills_vectors,
)
from secant.backends.cpu.kernels.direct_packing import WORD, DirectPacking, direct_packing_kernel, trailing_words
from secant.backends.cpu.kernels.instructions import dot_for
from secant.backends.cpu.kernels.microkernel import TILE_VECTORS, Tile
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.epilogues import inline_epilogue_of
from secant.backends.cpu.lowering.nests import written_by
from secant.backends.cpu.lowering.operands import in_panels
from secant.backends.cpu.runtime.launch import Callee, Computed, Fixed, Launch
from secant.backends.llvm.targets import Target
from secant.base.config import config
from secant.base.dtypes import DType, float32, int16, int32
from secant.base.sizes import Size, ceil_divide, hint, hints, is_static, product, rounded_up, same
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View

LEAST_WORK = 1 << 16  # multiply-adds; less does not repay compiling a kernel for one epilogue
TASK_WORK = 1 << 15  # words times columns that are worth handing to another thread
LONG_TASK = 1 << 23
SHARING_COST = 2  # of an element that passes from one core to another, beside one of the weights


def launch_in_floats(
    lowering: Lowering, group: Group, left: View, k_axes: Sequence[Sequence[int]], right: View
) -> bool:
    """A convolution by weights, if `gemm.py` would sum it in an order that the direct kernel has too. `right` is
    (1, K, columns). Says whether it launched."""
    if right.dtype != float32 or group.inputs[1] not in lowering.invariant or not _fits(group, right):
        return False
    k_loops = [axis for axes in k_axes for axis in axes_of(left.shape, [left.strides], axes)] or [Axis(1, (1,))]
    _, k_size, columns = hints(right.shape)
    is_one_slab = k_size <= min(LONG_RUN, SLAB_K[lowering.target.vector_bytes])
    if len(k_loops) > 1 + is_one_slab or not same(k_loops[-1].strides[0], 1):
        return False
    if hint(product(group.shape)) * k_size < LEAST_WORK:
        return False
    form = _form(lowering.target, float32, columns, has_slabs=not is_one_slab)
    packed = in_panels(lowering, right, Tile(form.lanes, form.vectors))
    _launch(lowering, group, form, left, k_loops, packed.buffer, None)
    return True


def launch_in_groups(lowering: Lowering, group: Group, left: View, right: View) -> bool:
    """The same for a grouped convolution by fixed filters, which `gemm.py` would cut into many tiny tasks. `right` is
    (groups, K, a group's columns). The sums have another order, so the choice depends on the filters alone."""
    groups, k_size, columns = hints(right.shape)
    if right.dtype != float32 or k_size > LONG_RUN or not fills_vectors(lowering.target, columns):
        return False
    k_loops = axes_of(left.shape, [left.strides], range(len(group.shape) - 1, len(left.shape) - 1))
    form = _form(lowering.target, float32, groups * columns, groups)
    packed = in_panels(lowering, right, Tile(form.lanes, form.vectors))
    _launch(lowering, group, form, left, [*k_loops, Axis(left.shape[-1], (1,))], packed.buffer, None, groups)
    return True


def launch_in_bytes(
    lowering: Lowering, group: Group, left: View, right: View, zeros: tuple[View, View], is_symmetric: bool, groups: int
) -> bool:
    """The same for (*rows, *K) by (*K, columns), with a zero point for the left operand and one for each column.
    It takes every left operand in int16, and only those may have groups."""
    is_int16, per_word = left.dtype == int16, WORD // left.dtype.itemsize
    if not is_int16 and not (dot_for(lowering.target, left.dtype) and _fits(group, right)):
        return False
    *k_shape, columns = hints(right.shape)
    k_loops = axes_of(left.shape, [left.strides], range(len(left.shape) - len(k_shape), len(left.shape)))
    if not k_loops or not same(k_loops[-1].strides[0], 1) or (run := hint(k_loops[-1].size)) < per_word:
        return False
    may_be_asymmetric = not is_symmetric and not is_int16
    form = _form(lowering.target, left.dtype, columns, groups, tail=run % per_word, may_be_asymmetric=may_be_asymmetric)
    words = product(k_shape) // run * ceil_divide(run, per_word) + trailing_words(per_word)
    packed, zero = Buffer(int32, words * rounded_up(columns, form.columns)), zeros[1].broadcast((columns,))
    source = right.buffer, right.offset, axes_of(right.shape, [right.strides], range(len(k_shape)))
    zero_points = zero.buffer, zero.offset, inner_stride(zero.strides[0])
    packing = DirectPacking(
        *source,
        run,
        columns,
        inner_stride(right.strides[-1]),
        *zero_points,
        Fixed(form.columns),
        Fixed(per_word),
        packed,
    )
    lowering.steps.append(Launch(direct_packing_kernel, packing, ceil_divide(columns, form.columns), [packed]))
    _launch(lowering, group, form, left, k_loops, packed, None if is_int16 else zeros[0], groups)
    return True


def _fits(group: Group, right: View) -> bool:
    operands = len({*group.inputs}.difference(group.passes)) + len(group.outputs)
    return is_static(right.shape) and all(right.shape) and operands <= MOST_OPERANDS


def panel_vectors(target: Target, columns: int) -> int:
    """The vectors across a panel. One less than the most, if that leaves a fuller last panel."""
    count, most = ceil_divide(columns, target.lanes(float32)), TILE_VECTORS[target.registers]
    return min(count, max(range(max(most - 1, 2), most + 1), key=lambda own: (not count % own, count % own, own)))


def _form(target: Target, dtype: DType, columns: int, groups: int = 1, **options: int) -> Form:
    lanes, vectors = target.lanes(float32), panel_vectors(target, columns)
    if groups > 1:
        vectors = math.gcd(columns // groups // lanes, TILE_VECTORS[target.registers])
    operands = vectors + 2  # registers
    height, width = min((target.registers - operands) // vectors, TABLE_STEP), lanes * vectors
    return Form(dtype, lanes, vectors, height, columns >= width, columns % width, **options)  # type: ignore[arg-type]


def _launch(
    lowering: Lowering,
    group: Group,
    form: Form,
    left: View,
    k_loops: Sequence[Axis],
    packed: Buffer | None,
    zero: View | None,
    groups: int = 1,
) -> None:
    rows = axes_of(left.shape, [left.strides], range(len(group.shape) - 1)) or (single_axis(1),)
    *outer, run = k_loops
    epilogue, left_zero = inline_epilogue_of(lowering, group), (zero.buffer, zero.offset) if zero else None
    conv = Direct(form, left.offset, rows, (*outer, Axis(run.size, (Fixed(1),))), packed, left_zero, epilogue)
    conv = conv._replace(group=(left.shape[-1], group.shape[-1] // groups) if groups > 1 else None)
    sizes = product(group.shape[:-1]), group.shape[-1]
    words = words_of(conv)
    inputs = ceil_divide(groups * left.shape[-1] * form.dtype.itemsize, WORD)
    *blocks, tasks = Computed.parts(4, _blocks, *sizes, words, inputs, form.dtype.itemsize, form.height, form.columns)
    arguments = DirectTasks(Callee(direct_stage, conv, STAGE_PARAMETERS), left.buffer, *sizes, *blocks)
    lowering.steps.append(Launch(direct_kernel, arguments, tasks, written_by(epilogue)))


def words_of(conv: Direct) -> Size:
    """The length of its sums."""
    return ceil_divide(product(axis.size for axis in conv.k_axes) * conv.form.dtype.itemsize, WORD)


def _blocks(
    rows: int, columns: int, words: int, inputs: int, itemsize: int, height: int, width: int
) -> tuple[int, int, int, int]:
    """A block's rows and columns, whether threads share out the columns, and the number of tasks.

    Threads that share out the rows find their part of the last layer in their own cache, but each reads all weights.
    """
    if not rows:
        return 1, width, 0, 0
    threads, panels = min(config.num_threads, max(rows * columns * words // TASK_WORK, 1)), ceil_divide(columns, width)
    passed = rows * (inputs * WORD + columns * itemsize)
    by_columns = panels >= threads and (rows < threads * height or words * WORD * columns > SHARING_COST * passed)
    down = ceil_divide(rows, BLOCK_ROWS) if by_columns else rounded_up(ceil_divide(rows, BLOCK_ROWS), threads)
    block_rows = ceil_divide(rows, down)
    across = ceil_divide(block_rows * columns * words, LONG_TASK)
    across = rounded_up(across, threads) if by_columns else across
    block_columns = ceil_divide(panels, across) * width
    return (
        block_rows,
        block_columns,
        int(by_columns),
        ceil_divide(rows, block_rows) * ceil_divide(columns, block_columns),
    )
