"""Finds each `torch.autograd.Function` whose gradient the export changes, since it keeps only the `forward`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.autograd.function import FunctionCtx, _SingleLevelFunction
from torch.utils import _pytree as pytree

from secant.interop.formats.pytorch.size_one import is_same, result_of

SCALES = (1.0, 1e3)  # of the gradients that are tried. A `backward` that clips shows only at a large one


@contextmanager
def _watching(watch: Callable[..., None]) -> Iterator[None]:
    thread = threading.get_ident()

    def apply(function: Any, /, *arguments: Any) -> Any:
        if threading.get_ident() == thread and not function.__module__.startswith("torch."):
            watch(function, arguments)
        return _applied(function, *arguments)

    # `Function.apply` calls this one, also where the user has bound it already.
    with mock.patch.object(_SingleLevelFunction, "apply", classmethod(apply)):
        yield


def _applied(function: Any, *arguments: Any) -> Any:
    return super(_SingleLevelFunction, function).apply(*arguments)


@contextmanager
def noted() -> Iterator[set[Any]]:
    """The Functions that are called while gradients are tracked."""
    functions: set[Any] = set()
    with _watching(lambda function, _: functions.add(function) if torch.is_grad_enabled() else None):
        yield functions


def with_own_gradient(functions: set[Any], module: Any, positional: Any, keywords: Any) -> list[str]:
    """The names of those whose `backward` is not seen to be the derivative of `forward`. Many only save memory."""
    verdicts: dict[Any, bool] = {}
    is_comparing = False

    def compare(function: Any, arguments: tuple[Any, ...]) -> None:
        nonlocal is_comparing
        if function in functions and verdicts.get(function, True) and not is_comparing:
            is_comparing = True
            verdicts[function] = all(_agrees(function, arguments, scale) for scale in SCALES)
            is_comparing = False

    with _watching(compare):
        if functions and result_of(module, *pytree.tree_flatten((positional, keywords))) is None:
            verdicts.clear()
    return sorted({function.__name__ for function in functions if not verdicts.get(function)})


def _agrees(function: Any, arguments: tuple[Any, ...], scale: float) -> bool:
    def plain(*given: Any) -> Any:
        if function.setup_context is not _SingleLevelFunction.setup_context:
            return function.forward(*given)
        context: Any = FunctionCtx()
        context.needs_input_grad = tuple(map(_is_float, given))
        return function.forward(context, *given)

    def gradients(run: Callable[..., Any]) -> list[Any]:
        torch.default_generator.manual_seed(0)
        leaves = [(x + torch.rand_like(x)).detach().requires_grad_() if _is_float(x) else x for x in arguments]
        outputs = pytree.tree_leaves(run(*pytree.tree_map_only(torch.Tensor, torch.clone, leaves)))
        total: Any = sum((y * torch.randn(y.shape) * scale).sum() for y in outputs if _is_float(y))
        return list(torch.autograd.grad(total, list(filter(_is_float, leaves)), materialize_grads=True))

    try:
        with torch.enable_grad():
            return is_same(gradients(lambda *given: _applied(function, *given)), gradients(plain))
    except Exception:  # autograd cannot follow the `forward`, or the `backward` raises
        return False


def _is_float(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())
