"""Launches of the GEMMs that read weights as they are stored, and of the kernel that rounds their activations."""

from collections.abc import Sequence

from secant.backends.cpu.kernels.block_gemm import BlockGemm, block_gemm_kernel, block_tile_for
from secant.backends.cpu.kernels.int8_activations import Record, Rounding, rounding_kernel
from secant.backends.cpu.kernels.microkernel import TILE_VECTORS, Tile
from secant.backends.cpu.kernels.narrow_tiling import Experts, Tiling
from secant.backends.cpu.kernels.stored_weights import SPAN, Format, Parameter, Stored
from secant.backends.cpu.kernels.widening_gemm import Floats, WideningGemm, widening_gemm_kernel
from secant.backends.cpu.lowering.block_sizes import stored_block_sizes
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.narrow_tiling import in_runs, loops_over, tiling_of
from secant.backends.cpu.lowering.nests import TASK_ELEMENTS
from secant.backends.cpu.runtime.launch import Computed, Fixed, Launch
from secant.base.dtypes import float32
from secant.base.sizes import Size, ceil_divide, hint, is_one, product, same
from secant.compiler.fusion import Group
from secant.compiler.views import Buffer, View
from secant.core.registry import kernels


@kernels.register(("cpu", "round_to_int8"))
def lower_rounding(lowering: Lowering, group: Group, x: View, record: Record) -> None:
    x, records = in_runs(lowering, x), lowering.result(group).buffer
    assert records
    rows, k_size = loops_over(x, range(len(x.shape) - 1)), hint(x.shape[-1])
    task_rows = ceil_divide(TASK_ELEMENTS, k_size)
    arguments = Rounding(record, x.buffer, x.offset, rows, k_size // SPAN, task_rows, records)
    lowering.steps.append(Launch(rounding_kernel, arguments, ceil_divide(product(x.shape[:-1]), task_rows), [records]))


@kernels.register(("cpu", "block_gemm"))
def lower_block_gemm(
    lowering: Lowering, group: Group, left: View, *operands: View, form: Format, columns: int, by_experts: bool
) -> None:
    weights, experts = _stored(lowering, form, operands[by_experts:]), _experts(lowering, operands, by_experts)
    tile = block_tile_for(lowering.target, form)
    tiling, tasks, written = _tiling(lowering, group, left, tile, tile.columns, experts)
    arguments = BlockGemm(tiling, weights, experts, has_one_row=is_one(product(left.shape[:-1])))
    lowering.steps.append(Launch(block_gemm_kernel, arguments, tasks, written))


@kernels.register(("cpu", "widening_gemm"))
def lower_widening_gemm(
    lowering: Lowering,
    group: Group,
    left: View,
    *operands: View,
    form: Format | None,
    columns: int,
    by_experts: bool,
    transposed: bool,
) -> None:
    experts, arrays = _experts(lowering, operands, by_experts), operands[by_experts:]
    weights = _stored(lowering, form, arrays) if form else _floats(lowering, arrays[0], transposed)
    tile = Tile(lowering.target.lanes(float32), TILE_VECTORS[lowering.target.registers])
    unit = max(tile.columns, form.length) if form and not transposed else tile.columns
    tiling, tasks, written = _tiling(lowering, group, left, tile, unit, experts)
    arguments = WideningGemm(tiling, weights, experts, transposed)
    lowering.steps.append(Launch(widening_gemm_kernel, arguments, tasks, written))


def _tiling(
    lowering: Lowering, group: Group, left: View, tile: Tile, unit: int, experts: Experts | None
) -> tuple[Tiling, Computed, list[Buffer]]:
    """A task's columns are a multiple of `unit`."""

    def cut(_: Size, *sizes: Size) -> list[Computed]:
        return Computed.parts(3, stored_block_sizes, experts.count if experts else 0, *sizes, tile.rows, unit)

    return tiling_of(lowering, group, left, tile, cut=cut)


def _experts(lowering: Lowering, operands: Sequence[View], by_experts: bool) -> Experts | None:
    if not by_experts:
        return None
    numbers = lowering.dense(operands[0])
    return Experts(numbers.buffer, numbers.offset, operands[1].shape[0])


def _stored(lowering: Lowering, form: Format, arrays: Sequence[View]) -> Stored:
    values = lowering.dense(arrays[0])
    matrices = (lowering.reshaped(x, (product(x.shape[:-1]), x.shape[-1])) for x in arrays[1:])
    parameters = tuple(Parameter(x.buffer, x.offset, (Fixed(hint(x.strides[0])), x.strides[1])) for x in matrices)
    return Stored(form, values.buffer, values.offset, parameters, values.shape[-2])


def _floats(lowering: Lowering, stack: View, transposed: bool) -> Floats:
    stack = lowering.in_memory(stack) if any(same(x, 1) for x in stack.strides[1:]) else lowering.copied(stack)
    stack = stack.transposed((0, 2, 1)) if transposed else stack
    matrix_stride, k_stride, column_stride = stack.strides
    strides: tuple[Size, Size] = (Fixed(1), column_stride) if same(k_stride, 1) else (k_stride, Fixed(1))
    return Floats(stack.buffer, stack.offset, (matrix_stride, *strides), stack.shape[1])
