"""Primitives and composites. Calling one binds it: it goes to the newest interpreter, or runs on a back end."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from secant.base.caching import compiling
from secant.base.config import listeners
from secant.base.errors import DeviceError
from secant.core.backend import backend_of
from secant.core.observing import observers
from secant.core.registry import primitives
from secant.core.strided import Strided
from secant.core.tracing import running, this_thread
from secant.core.value import ArrayType, Concrete, Value

KEPT_EAGER_OPS = 4096  # most take two places, one for the function and one for its program

# (primitive, device, *operand types, *params) -> the function that runs it. A plain dict, since every eager call looks.
prepared: dict[tuple[Any, ...], Callable[..., Any]] = {}

# (public op, *its arguments' types and settings) -> the function that stands in for the call, or False if none can
dispatch_cache: dict[tuple[Any, ...], Any] = {}


def forget_eager_ops() -> None:
    with compiling:
        prepared.clear()
        dispatch_cache.clear()


listeners.append(forget_eager_ops)


def kept_eager_op(key: tuple[Any, ...], make: Callable[[], Any]) -> Any:
    """What `prepared` holds under this key, which is made if it is missing."""
    with compiling:
        if key not in prepared:
            made = make()
            if len(prepared) >= KEPT_EAGER_OPS:
                del prepared[next(iter(prepared))]
            prepared[key] = made
        return prepared[key]


_type_of = operator.attrgetter("type")
_bound_ops: dict[int, set[str]] = {}


@contextmanager
def noting_bound_ops() -> Iterator[set[str]]:
    """The names of the primitives that are traced meanwhile, even if they are then folded or decomposed."""
    names: set[str] = set()
    try:
        _bound_ops[id(names)] = names
        yield names
    finally:
        del _bound_ops[id(names)]


class Primitive:
    """An operation that every transform and back end knows.

    `type_rule(*operand_types, **params)` gives the result's type, or raises if the operands do not fit.
    `family` lets a pass or a back end treat many primitives alike: a "host" one has only its NumPy kernel, and a
    "cpu" one has a compiled kernel for the CPU but none for a GPU. A primitive with `many_results` gives a list.
    One with an `effect` is never dropped, shared or moved past another.
    """

    def __init__(
        self,
        name: str,
        type_rule: Callable[..., Any],
        *,
        family: str = "",
        many_results: bool = False,
        effect: bool = False,
    ) -> None:
        self.name, self.type_rule, self.family = name, type_rule, family
        self.many_results, self.effect = many_results, effect
        primitives[name] = self

    def __call__(self, *operands: Value, **params: Any) -> Any:
        top = this_thread.staging if running else None
        device = None
        for operand in operands:
            interpreter = operand.interpreter
            if interpreter is None:
                if operand.device is not device:
                    device = common_device(device, operand.device)
            elif top is None or interpreter.level > top.level:
                top = interpreter
        if top is None:
            return self.execute(operands, params, device)  # type: ignore[arg-type]
        if top not in running:
            top.require_running()
        if _bound_ops:
            for names in list(_bound_ops.values()):
                names.add(self.name)
        return top.process(self, operands, params)

    def execute(self, operands: Sequence[Concrete], params: dict[str, Any], device: str | None) -> Any:
        for operand in operands:
            if type(operand) is Strided:
                return backend_of[device].execute_on_views(self, operands, params, device)
        run = prepared.get((self, device, *map(_type_of, operands), *params.items()))
        return (run or self.prepared([operand.type for operand in operands], params, device))(*operands)

    def prepared(self, types: Sequence[ArrayType], params: dict[str, Any], device: str | None) -> Callable[..., Any]:
        """The function that runs this op on operands of these types."""

        def make() -> Callable[..., Any]:
            run = backend_of[device].prepare(self, types, params, device)
            for observer in observers:
                run = observer.around_op(run, self)
            return run

        key = (self, device, *types, *params.items())
        return prepared.get(key) or kept_eager_op(key, make)

    def __repr__(self) -> str:
        return self.name


class Composite(Primitive):
    """A named op with a decomposition into primitives, which serves wherever it has no rule or kernel of its own.

    It is one node of a trace, so an exporter can write it whole, and an eager call is one fused program. It may be
    decomposed after the guards are final, so the decomposition must not branch on a symbolic size.
    """

    def __init__(
        self,
        decomposition: Callable[..., Any],
        type_rule: Callable[..., Any],
        *,
        name: str = "",
        many_results: bool = False,
    ) -> None:
        super().__init__(name or decomposition.__name__, type_rule, family="composite", many_results=many_results)
        self.decomposition = decomposition


def common_device(first: str | None, second: str | None) -> str | None:
    if first is not None and second is not None and first != second:
        raise DeviceError(f'operands are on "{first}" and "{second}". Move one with .to_device("{first}").')
    return first or second
