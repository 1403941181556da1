"""Interpolation as a launch."""

from secant.backends.cpu.kernels.resizing import UNROLLED_TAPS, Resize, resize_kernel
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.data import around
from secant.backends.cpu.lowering.nests import TASK_ELEMENTS
from secant.backends.cpu.runtime.launch import Fixed, Launch
from secant.base.sizes import ceil_divide, hint
from secant.compiler.fusion import Group
from secant.compiler.views import View
from secant.core.registry import kernels


@kernels.register(("cpu", "weighted_take"))
def lower_resize(lowering: Lowering, group: Group, x: View, indices: View, weights: View, axis: int) -> None:
    (outer, size, inner), (taps, count), out = around(x.shape, axis), indices.shape, lowering.result(group).buffer
    together, taps = 4 if isinstance(inner, Fixed) else 1, Fixed(hint(taps)) if hint(taps) <= UNROLLED_TAPS else taps
    task_items = ceil_divide(TASK_ELEMENTS, hint(together * inner * taps) + 1)
    source, places, factors = map(lowering.dense_operand, (x, indices, weights))
    job = Resize(source, places, factors, out, outer, size, count, inner, taps, Fixed(together), task_items)
    tasks = ceil_divide(ceil_divide(outer, together) * count, task_items)
    lowering.steps.append(Launch(resize_kernel, job, tasks, [job.out]))
