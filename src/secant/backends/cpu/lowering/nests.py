"""A body and its operands' views as a `Loop`. Loop kernels and the epilogues of GEMMs both start from one."""

from collections.abc import Sequence

from secant.backends.cpu.kernels import loops
from secant.backends.cpu.kernels.access import Axis, axes_of, inner_stride, single_axis
from secant.backends.cpu.kernels.loops import Loop
from secant.backends.cpu.runtime.launch import Fixed
from secant.base.dtypes import HALVES, bool_, float32
from secant.base.sizes import Shape, hint, product, same
from secant.compiler.bodies import Body
from secant.compiler.fusion import LONGEST_ROW
from secant.compiler.views import Buffer, View

TASK_ELEMENTS = LONGEST_ROW  # enough work to be worth handing to another thread
STEPS_A_PASS = 16
COSTLY = frozenset({"exp", "expm1", "log", "log1p", "logaddexp", "pow", "sin", "cos", "tanh", "sigmoid", "erf"})
WIDE_LANES, WIDE_STEPS = 32, 8  # a longer body would spill so wide a vector


def shared_axes(shape: Shape, views: Sequence[View], which: Sequence[int]) -> list[Axis]:
    """Loops over some axes of a shape to which all the views broadcast."""
    return list(axes_of(shape, [view.broadcast(shape).strides for view in views], which))


def loop_of(body: Body, views: Sequence[View], rows: Sequence[Axis], inner: Axis) -> Loop:
    """The strides of an operand that never moves are compiled in, so that it is loaded only once."""
    memory, offsets = tuple(view.buffer for view in views), tuple(view.offset for view in views)
    inner = Axis(inner.size, tuple(map(inner_stride, inner.strides)))
    is_uniform = [all(same(axis.strides[i], 0) for axis in (*rows, inner)) for i in range(len(views))]
    rows = [
        Axis(axis.size, tuple(Fixed(0) if flag else stride for flag, stride in zip(is_uniform, axis.strides)))
        for axis in rows or [single_axis(len(views))]
    ]
    return Loop(body, memory, offsets, tuple(rows), inner)


def cost_of(body: Body) -> int:
    """Roughly how many plain passes over memory it takes as long as."""
    functions = sum(step.name in COSTLY for step in body.steps)
    return max(functions + len(body.steps) // STEPS_A_PASS, 1)


def widened(loop: Loop, shape: Shape) -> Loop:
    """Several vectors at a time, where a long chain of steps runs often enough to repay the longer compilation."""
    steps = loop.body.steps
    if any(step.name == "threefry" for step in steps) and hint(loop.inner.size) >= 2 * WIDE_LANES:
        return loop._replace(width=Fixed(WIDE_LANES))
    is_long = len(steps) > WIDE_STEPS or any(step.name not in (*loops.CHEAP, "load") for step in steps)
    is_narrow = all(step.dtype in (float32, bool_, *HALVES) for step in steps)
    is_tiny = all(step.dtype.itemsize <= 2 for step in steps)  # they would not fill a vector
    is_dense = all(isinstance(stride, Fixed) for stride in loop.inner.strides)
    is_large = hint(product(shape)) * cost_of(loop.body) >= 2 * TASK_ELEMENTS and hint(loop.inner.size) >= WIDE_LANES
    pays = (is_tiny or (is_long and is_narrow)) and is_dense and is_large
    return loop._replace(width=Fixed(WIDE_LANES)) if pays else loop


def written_by(loop: Loop) -> list[Buffer]:
    return [loop.memory[operand] for _, operand in loop.body.stores]
