"""How kernels walk strided memory: loops over several axes, and vectors along the innermost one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from secant.backends.cpu.runtime.launch import Fixed, Memory
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.base.dtypes import bool_, int32, int64
from secant.base.sizes import Shape, Size, same
from secant.compiler.views import merged_axes

SHUFFLED_STRIDES = (-1, 2)  # if one is compiled in, whole vectors are loaded and shuffled instead of gathered


class Axis(NamedTuple):
    """A loop, with how far each operand moves in one iteration of it."""

    size: Index
    strides: tuple[Index, ...]


class Lanes(NamedTuple):
    """The width of a vector, and in a loop's tail which of its lanes exist."""

    width: int
    mask: Reg | None = None

    def only(self, flags: Reg) -> Reg:
        """The flags, with those of the missing lanes false."""
        return flags if self.mask is None else flags & self.mask

    def filled(self, vector: Reg, filler: Any) -> Reg:
        return vector if self.mask is None else vector.fn.select(self.mask, vector, filler)


ONE_LANE = Lanes(1)


class Dense(NamedTuple):
    """An operand whose elements lie side by side, in row-major order."""

    memory: Memory
    offset: Index = 0

    @property
    def start(self) -> Pointer:
        return self.memory + self.offset


def task_range(fn: Function, task: Reg, share: Index, total: Index) -> tuple[Reg, Reg]:
    """The start and the stop of a task's share of so many items."""
    return task * share, fn.min((task + 1) * share, total)


def inner_stride(stride: Size) -> Size:
    """A stride of 0 or 1 makes a better instruction, so it is compiled in."""
    return Fixed(stride) if isinstance(stride, int) and stride in (0, 1) else stride


def axes_of(shape: Shape, strides: Sequence[Shape], which: Sequence[int]) -> tuple[Axis, ...]:
    """Some axes of a shape as the fewest loops, for operands with these strides."""
    return tuple(Axis(*loop) for loop in merged_axes(shape, strides, which))


def single_axis(operands: int) -> Axis:
    return Axis(1, (0,) * operands)


def moved(offsets: Sequence[Index], axis: Axis, steps: Index) -> list[Index]:
    return [
        offset if same_fixed(stride, 0) else offset + steps * stride for offset, stride in zip(offsets, axis.strides)
    ]


def same_fixed(value: Any, number: int) -> bool:
    return isinstance(value, int) and same(value, number)


def located(offsets: Sequence[Index], axes: Sequence[Axis], index: Index) -> list[Index]:
    """The offsets at a position that is counted through several axes in row-major order."""
    for axis in reversed(axes[1:]):
        offsets, index = moved(offsets, axis, index % axis.size), index // axis.size
    return moved(offsets, axes[0], index) if axes else list(offsets)


def runs(
    fn: Function, offsets: Sequence[Index], axes: Sequence[Axis], first: Reg, count: Reg
) -> Iterator[tuple[Reg, list[Index], Reg]]:
    """A loop over so many positions from the first on, in runs along the innermost axis. Gives how many came before a
    run, its offsets and its length."""
    if len(axes) == 1:
        yield fn.index(0), moved(offsets, axes[0], first), count
        return
    done = Variable(fn.index(0))
    with fn.repeat_while(lambda: done.value < count):
        before = done.value
        length = fn.min(count - before, axes[-1].size - (first + before) % axes[-1].size)
        yield before, located(offsets, axes, first + before), length
        done.value = before + length


def positions(
    fn: Function, offsets: Sequence[Index], axes: Sequence[Axis], first: Reg, count: Reg
) -> Iterator[tuple[Reg, list[Index]]]:
    """The same one by one, giving the iteration's number and the offsets. It divides only where a run begins."""
    for before, start, length in runs(fn, offsets, axes, first, count):
        with fn.loop(0, length) as i:
            yield before + i, moved(start, axes[-1], i)


def count_of(fn: Function, axes: Sequence[Axis]) -> Reg:
    count = fn.index(1)
    for axis in axes:
        count = count * axis.size
    return count


@contextmanager
def nested_loops(fn: Function, offsets: Sequence[Index], axes: Sequence[Axis]) -> Iterator[list[Index]]:
    with ExitStack() as loops:
        for axis in axes:
            offsets = moved(offsets, axis, loops.enter_context(fn.loop(0, axis.size)))
        yield list(offsets)


def first_lanes(fn: Function, count: Index, width: int) -> Lanes:
    """A vector of which only the first `count` lanes exist."""
    limit = fn.min(count, width).cast("trunc", int32).splat(width)
    return Lanes(width, fn.vector(range(width), int32) < limit)


def vectors(fn: Function, start: Index, stop: Index, width: int) -> Iterator[tuple[Reg, Lanes]]:
    """A loop in whole vectors and then a masked tail. The body of the Python `for` is emitted once for each."""
    whole = stop - ((fn.index(stop) - start) & (width - 1))
    with fn.loop(start, whole, width) as index:
        yield index, Lanes(width)
    with fn.when(whole < stop):
        yield whole, first_lanes(fn, stop - whole, width)


def set_lanes(fn: Function, flags: Reg) -> Iterator[Reg]:
    """A loop over the numbers of the lanes that are true, from the first."""
    left = Variable(flags.lane_bits())
    with fn.repeat_while(lambda: left.value.differs(0)):
        bits = left.value
        left.value = bits & bits - 1
        yield fn.call("llvm.cttz.i64", [bits, fn.constant(True, bool_)], int64)


def folded(x: Reg, combine: Callable[[Reg, Reg], Reg], lanes: int = 1) -> Reg:
    """A vector's halves combined, again and again, until so many lanes are left."""
    while (half := x.lanes // 2) >= lanes:
        x = combine(x.shuffle(range(half)), x.shuffle(range(half, 2 * half)))
    return x


def _lane_offsets(fn: Function, stride: Index, width: int) -> Reg:
    return fn.vector(range(width), int64) * fn.index(stride).splat(width)


def load(fn: Function, memory: Pointer | None, offset: Index, stride: Index, lanes: Lanes) -> Reg:
    """A vector of elements `stride` apart. With no memory, the offsets themselves."""
    if memory is None:
        return fn.index(offset).splat(lanes.width) + _lane_offsets(fn, stride, lanes.width)
    if same_fixed(stride, 0) or lanes.width == 1:
        return memory[offset].splat(lanes.width)
    if same_fixed(stride, 1):
        return (memory + offset).load(*lanes)
    width, last = lanes.width, lanes.width - 1
    if lanes.mask is None and same_fixed(stride, -1):
        return (memory + (offset - last)).load(width).shuffle(range(last, -1, -1))
    if lanes.mask is None and same_fixed(stride, 2):  # the second vector ends at the last element that is wanted
        order = [*range(0, width, 2), *range(width + 1, 2 * width, 2)]
        return (memory + offset).load(width).shuffle(order, (memory + (offset + last)).load(width))
    return (memory + offset).gather(_lane_offsets(fn, stride, lanes.width), lanes.mask)


def store(memory: Pointer, offset: Index, stride: Index, lanes: Lanes, value: Reg) -> None:
    if same_fixed(stride, 1) or lanes.width == 1:
        (memory + offset).store(value, lanes.mask)
    else:
        (memory + offset).scatter(_lane_offsets(memory.fn, stride, lanes.width), value, lanes.mask)
