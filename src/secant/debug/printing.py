"""Printing from inside compiled code."""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from secant.base.errors import ArgumentError
from secant.base.sizes import hints
from secant.base.trees import flatten, unflatten
from secant.core.primitive import Primitive
from secant.core.registry import batchers, gradients, kernels
from secant.core.value import Value
from secant.interpreters.batching import Lanes
from secant.ops._support.conversion import is_scalar, value_of, widest_dtype
from secant.primitives.movement import stop_gradient

# `mapped` has, for each enclosing vmap from the outermost in, which operands have an axis for it.
printed = Primitive("printed", lambda *types, **_: [], family="host", many_results=True, effect=True)
gradients["printed"] = lambda primals, tangents, **params: (printed(*primals, **params), [])


def _batched(operands: Sequence[Value], is_batched: Sequence[bool], mapped: tuple[Any, ...], **params: Any) -> Lanes:
    return Lanes(printed(*operands, mapped=(tuple(is_batched), *mapped), **params), [])


batchers["printed"] = _batched


@kernels.register(("reference", "printed"))
def _print(*arrays: Any, text: str, structure: Any, words: tuple[Any, ...], mapped: tuple[Any, ...]) -> list[Any]:
    if not mapped:
        builtins.print(_formatted(text, structure, words, arrays), flush=True)
        return []
    count = next(len(array) for array, has_axis in zip(arrays, mapped[0]) if has_axis)
    for lane in range(count):
        own = [array[lane] if has_axis else array for array, has_axis in zip(arrays, mapped[0])]
        _print(*own, text=text, structure=structure, words=words, mapped=mapped[1:])
    return []


def _formatted(text: str, structure: Any, words: tuple[str | None, ...], arrays: Sequence[Any]) -> str:
    numbers = (array if np.ndim(array) else array[()] for array in map(np.asarray, arrays))
    arguments, keywords = unflatten(structure, [next(numbers) if word is None else word for word in words])
    return text.format(*arguments, **keywords)


def print(text: str, /, *arguments: Any, **keywords: Any) -> None:
    """Print `text.format(...)` with the numbers that tensors have when the code runs, on every call and every step
    of a loop. Under `jit`, Python's own `print` runs only while tracing. A gradient that computes a loop again
    prints again.

    >>> double = sc.jit(lambda x: sc.debug.print("x is {:.1f}", x) or x * 2)
    >>> _ = double(sc.asarray(3.0))
    x is 3.0
    """
    leaves, structure = flatten((arguments, keywords))
    words = tuple(leaf if isinstance(leaf, str) else None for leaf in leaves)
    values = [
        stop_gradient(value_of(leaf, "debug.print: an argument", widest_dtype(leaf) if is_scalar(leaf) else None))
        for leaf in leaves
        if not isinstance(leaf, str)
    ]
    try:  # now, so that the error points at the call
        _formatted(text, structure, words, [np.broadcast_to(np.zeros((), x.dtype), hints(x.shape)) for x in values])
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"debug.print: {text!r:.60} is no format for these arguments: {error}. Write one as for str.format."
        ) from None
    printed(*values or [value_of(0, "")], text=text, structure=structure, words=words, mapped=())
