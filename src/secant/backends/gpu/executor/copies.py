"""Copies from one place on a device to another."""

from secant.backends.gpu.dispatch import Dispatches
from secant.backends.gpu.executor.plan import Plan
from secant.backends.gpu.kernels.loops import run_nest
from secant.backends.gpu.kernels.nest import Nest, copying
from secant.backends.gpu.lowering.context import buffers_of
from secant.backends.gpu.lowering.pipeline import Sized
from secant.backends.gpu.memory.pool import Memory
from secant.backends.gpu.memory.residence import Residence, Stored
from secant.base.caching import Cache
from secant.base.dtypes import uint32
from secant.base.sizes import ceil_divide, hint, product
from secant.compiler.views import View
from secant.core.value import ArrayType


class Copier:
    def __init__(self, residence: Residence) -> None:
        self._residence = residence
        self._plans: Cache[Plan] = Cache(256)

    def __call__(self, stored: Stored) -> Stored:
        plan = self._plans.get(stored.nbytes, self._plan, stored.nbytes)
        with self._residence.device.recording():
            memory = self._residence.allocate(stored.nbytes)
            plan.record([stored.memory, memory], range(1))
        return stored._replace(memory=memory)

    def _plan(self, nbytes: int) -> Plan:
        """Page by page, since a kernel may not be able to bind them all."""
        target = self._residence.device.target
        words, page = ceil_divide(nbytes, 4), target.page_bytes // 4
        whole, dispatches = [View.new(ArrayType((words,), uint32)) for _ in range(2)], Dispatches(target)
        for number, start in enumerate(range(0, words, page)):
            first, shape = len(dispatches.found), (min(page, words - start),)
            run_nest(dispatches, Nest(copying(uint32), [View.new(ArrayType(shape, uint32)) for _ in whole], shape))
            for dispatch in dispatches.found[first:]:
                dispatch.pages, dispatch.reads, dispatch.writes = [(x, number) for x in buffers_of(*whole)], [], []
        return Plan(self._residence, Sized(dispatches.found, [0] * len(dispatches.found), buffers_of(*whole)))


def gathered(residence: Residence, source: Memory, view: View) -> Stored:
    """A dense copy of a strided view of some memory."""
    dense, dispatches = View.new(view.type), Dispatches(residence.device.target)
    run_nest(dispatches, Nest(copying(view.dtype), (view, dense), view.shape))
    plan = Plan(residence, Sized(dispatches.found, [0] * len(dispatches.found), buffers_of(view, dense)))
    with residence.device.recording():
        stored = Stored(residence.allocate(hint(product(view.shape)) * view.dtype.itemsize), view.type)
        plan.record([source, stored.memory], range(1))
    return stored
