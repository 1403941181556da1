"""NumPy's order of arguments, which has the parameters first and `size` last, where secant has the shape first."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from secant.base.errors import ArgumentError, Function
from secant.random.parameters import is_number

# The distributions that NumPy has too, each with the number of its parameters.
PARAMETER_COUNTS = {
    **dict.fromkeys(("chisquare", "dirichlet", "exponential", "poisson", "standard_t"), 1),
    **dict.fromkeys(("beta", "binomial", "gamma", "gumbel", "integers", "laplace", "logistic"), 2),
    **dict.fromkeys(("lognormal", "normal", "uniform"), 2),
}


def taking_numpy_order(method: Function) -> Function:
    """A call with `size=` can only be NumPy's, and is taken so. Another that is surely NumPy's is refused."""
    name = method.__name__
    if (count := PARAMETER_COUNTS.get(name)) is None:
        return method
    second = list(inspect.signature(method).parameters)[3] if count == 2 else None  # after self, shape and the first

    @functools.wraps(method)
    def public(generator: Any, *arguments: Any, **keywords: Any) -> Any:
        if "size" in keywords or generator._has_numpy_order:
            if name == "gamma" and "shape" in keywords:  # NumPy's word for the concentration
                keywords["a"] = keywords.pop("shape")
            if len(arguments) > count and "size" in keywords:
                raise ArgumentError("the shape is given twice. With size=, pass only the parameters before it.")
            size, *rest = arguments[count:] or [keywords.pop("size" if "size" in keywords else "shape", None)]
            if name == "integers":
                keywords, rest = keywords | dict(zip(("dtype", "endpoint"), rest)), rest[2:]
            return method(generator, size, *arguments[:count], *rest, **keywords)
        given = (*arguments, keywords[second]) if len(arguments) == 1 and second in keywords else arguments
        if given and _is_numpys(name, count, given):  # as normal(0, scale=2) is too
            raise ArgumentError(_advice(name, count, given))
        return method(generator, *arguments, **keywords)

    return cast(Function, public)


def _is_size(x: Any) -> bool:
    return all(isinstance(size, int | np.integer) for size in (x if isinstance(x, tuple) else [x]))


def _is_numpys(name: str, count: int, arguments: Sequence[Any]) -> bool:
    first, parameters, sizes = arguments[0], arguments[:count], arguments[count:]
    if len(sizes) > 1 or not all(map(is_number, parameters)) or not all(map(_is_size, sizes)):
        return False
    if first < 0 or not hasattr(first, "__index__") or (sizes and isinstance(sizes[0], tuple)):
        return True
    return first == 0 and len(parameters) == 2 and parameters[1] > 0  # as in normal(0, 1)


def _advice(name: str, count: int, arguments: Sequence[Any]) -> str:
    parameters, shape = ", ".join(map(str, arguments[:count])), (*arguments[count:], ())[0]
    empty = " For an empty tensor, give the shape as (0,)." * (arguments[0] == 0)
    return (
        f"the shape comes first, unlike in NumPy. Write {name}({shape}, {parameters}), or "
        f"{name}({parameters}, size={shape}).{empty}"
    )
