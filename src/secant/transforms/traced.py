"""trace: a function's graph, to look at, call and differentiate."""

from collections.abc import Callable
from typing import Any

from secant.base.errors import ArgumentError, DTypeError, ShapeError
from secant.base.sizes import Shape, hints
from secant.base.trees import flatten, unflatten
from secant.core.value import ArrayType
from secant.tensor import Tensor, placeholder
from secant.transforms.arguments import require_function
from secant.transforms.call_arguments import Arguments
from secant.transforms.recording import Recording, record
from secant.transforms.spec import Spec

# A Spec's dynamic dimensions have no value yet, so they are traced at this size, which suits most strides and windows.
STAND_IN_SIZE = 64


class TracedFunction:
    """A graph that is called like the function that it came from. Printing it shows its ops."""

    def __init__(self, recording: Recording, example: Arguments) -> None:
        self._recording, self._form = recording, _form(example)
        self.graph = recording.graph

    def __call__(self, *positional: Any) -> Any:
        arguments = Arguments(positional, distinct=True)
        expected = ", ".join(str(var.type) for var in self.graph.inputs[: len(self._recording.shapes)])
        given = ", ".join(str(ArrayType(hints(value.shape), value.dtype)) for value in arguments.values)
        if _form(arguments) != self._form:
            raise ArgumentError(f"this graph takes ({expected}), nested as when it was traced, but got ({given}).")
        sizes = self._recording.sizes_for(arguments.shapes)
        if type(sizes) is not tuple:
            raise ShapeError(
                f"this graph, traced for ({expected}), does not hold for ({given}). A dynamic dimension must be "
                "2 or more and pass the function's tests on it. Trace again, or use sc.jit, which does so by itself."
            )
        return self._recording.replay(arguments, sizes)

    def __repr__(self) -> str:
        return str(self.graph)


def _form(arguments: Arguments) -> tuple[Any, ...]:
    kinds = [(value.dtype, value.ndim) for value in arguments.values]
    return arguments.structure, [kinds[slot] if isinstance(slot, int) else slot for slot in arguments.slots]


def trace(fun: Callable[..., Any], *examples: Any) -> TracedFunction:
    """The graph of `fun` for arguments like these. An `sc.Spec` may stand for a tensor, and name dynamic dimensions.

    >>> sc.trace(lambda x: sc.tan(x) + 1, sc.Spec(("n", 3), sc.float32))
    graph(v0: float32[n, 3]):
      v1: float32[n, 3] = tan(v0)
      v2: float32[n, 3] = add(v1, 1.0)
      return v2
    """
    if not callable(fun) and hasattr(fun, "shape"):
        raise DTypeError("trace: it takes a function. For the sum of a diagonal, write sc.linalg.trace(x).")
    require_function("trace", fun=fun)
    leaves, structure = flatten(examples)
    stand_ins = [_stand_in(leaf) if isinstance(leaf, Spec) else leaf for leaf in leaves]
    arguments = Arguments(unflatten(structure, stand_ins), distinct=True)
    dynamic = [
        [size if isinstance(size, str) else None for size in leaf.shape or ()]
        if isinstance(leaf, Spec)
        else [None] * arguments.values[slot].ndim
        for leaf, slot in zip(leaves, arguments.slots)
        if isinstance(slot, int)
    ]
    return TracedFunction(record(lambda tree: fun(*tree), arguments, dynamic), arguments)


def _stand_in(spec: Spec) -> Tensor:
    if spec.shape is None:
        raise ShapeError("trace: a Spec needs a shape, such as ('batch', 3).")
    shape: Shape = tuple(STAND_IN_SIZE if isinstance(size, str) else size for size in spec.shape)
    return placeholder(ArrayType(shape, spec.dtype))
