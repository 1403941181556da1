"""Other libraries' keywords for an op's parameters, such as PyTorch's `dim=` and the `where=` of NumPy's ufuncs."""

import functools
from collections.abc import Callable
from typing import Any

from secant.base.errors import ArgumentError, Function
from secant.ops._support.conversion import deliver
from secant.tensor import functions

# A foreign keyword stands for the first of these parameters that the function has.
SYNONYMS = {
    "a_max": ("max",),
    "a_min": ("min",),
    "diagonal": ("k",),
    "dim": ("axis", "axes"),
    "dim1": ("axis1",),
    "dim2": ("axis2",),
    "dims": ("axes", "axis", "repetitions"),
    "end_dim": ("end_axis",),
    "keepdim": ("keepdims",),
    "reps": ("repetitions",),
    "shifts": ("shift",),
    "size": ("shape",),
    "start_dim": ("start_axis",),
    "steps": ("num",),
}
NOT_IN_NUMPY = frozenset({"dim", "keepdim", "unbiased"})
FOREIGN = frozenset({*SYNONYMS, *NOT_IN_NUMPY, "inplace", "requires_grad", "where"})

# A call with a keyword that only PyTorch has means what it does there. These are the ops for which that differs.
called_with_dim: dict[str, Callable[..., Any]] = {}


def taking_synonyms(function: Function, name: str = "") -> Function:
    """The function, which also takes the foreign keywords of its parameters. `name` is its name as an op."""
    if name in ("getitem", "setitem"):  # no keyword reaches them, and a write is too quick to wrap
        return function

    @functools.wraps(function)
    def public(*arguments: Any, **keywords: Any) -> Any:
        if not keywords or FOREIGN.isdisjoint(keywords):
            return function(*arguments, **keywords)
        if name in called_with_dim and not NOT_IN_NUMPY.isdisjoint(keywords):
            return _call_translated(called_with_dim[name], arguments, keywords)
        return _call_translated(function, arguments, keywords)

    wrapper: Any = public
    wrapper.__kwdefaults__ = function.__kwdefaults__  # by which the dispatch cache sees an `out`
    return wrapper


@functools.cache
def _parameter_names(function: Callable[..., Any]) -> frozenset[str]:
    import inspect

    return frozenset(inspect.signature(function).parameters)


def _call_translated(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    own = _parameter_names(function)
    refuse_requires_grad(keywords.pop("requires_grad", False))
    if keywords.pop("inplace", False):
        raise ArgumentError(f"it never writes to its input. Write x = {function.__name__}(x), without inplace=.")
    for foreign in [key for key in keywords if key in SYNONYMS and key not in own]:
        if ours := next((key for key in SYNONYMS[foreign] if key in own), None):
            if ours in keywords:
                raise ArgumentError(f"{foreign}= is another name for {ours}=. Give one of them.")
            keywords[ours] = keywords.pop(foreign)
    if "where" in keywords and "where" not in own and "out" in own and "axis" not in own:
        return _written_where(function, arguments, **keywords)
    return function(*arguments, **keywords)


def _written_where(function: Any, arguments: tuple[Any, ...], where: Any, out: Any = None, **keywords: Any) -> Any:
    if out is None:
        raise ArgumentError(
            "where= needs out=, which gives the other elements. Or write "
            f"sc.where(condition, sc.{function.__name__}(...), otherwise)."
        )
    return deliver(functions["where"](where, function(*arguments, **keywords), out).value, out)


def refuse_requires_grad(requires_grad: bool) -> None:
    if requires_grad:
        raise ArgumentError(
            "a tensor has no requires_grad. Leave it out, and ask for the gradient of a function: sc.grad(loss)(x)."
        )
