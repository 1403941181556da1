"""Matching gradients to weights by name. Both may be nested in dicts, lists and tuples, as `grad` gives them."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from secant.base.dtypes import FLOATS
from secant.base.errors import ArgumentError, DTypeError, ShapeError, some
from secant.base.sizes import hints
from secant.nn.module import Module, as_pattern, is_match, joined
from secant.ops._support.conversion import value_of
from secant.primitives.rules import reshape_to
from secant.tensor import Buffer, Parameter, Tensor, wrap
from secant.transforms.unused import marked, usage


def named(tree: Any, prefix: str = "", kind: type[Tensor] = Parameter) -> Iterator[tuple[str, Any]]:
    """The leaves under dotted names. A Module stands for its weights of one kind, frozen ones too."""
    if isinstance(tree, Module):
        tree = {name: weight for name, weight in tree.named_weights().items() if isinstance(weight, kind)}
    if isinstance(tree, Mapping | list | tuple):
        for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from named(child, joined(prefix, str(key)), kind)
    else:
        yield prefix, tree


def named_weights(tree: Any) -> dict[str, Tensor]:
    weights = dict(named(tree))
    for name, weight in weights.items():
        if isinstance(weight, float):
            raise DTypeError(f"{name} is a number, not a weight. Give some weights their own settings with groups=.")
        if not isinstance(weight, Tensor):
            raise DTypeError(
                f"the weights must be a Module, or tensors in a dict or a list, but {name or 'the argument'} is of "
                f"type {type(weight).__name__}. Pass the model itself, or convert arrays with sc.asarray."
            )
        if trains(weight) and weight.dtype not in FLOATS:
            raise DTypeError(f"the weight {name!r} is {weight.dtype}, and only floats train. Freeze it.")
    return weights


def prepare_for_training(tree: Any) -> None:
    """Let the Modules among an optimizer's weights widen those that train."""
    for module in _modules_in(tree):
        module._prepare_training()
    if compact := [name for name, x in named(tree) if isinstance(x, Parameter) and x.compact and trains(x)]:
        warnings.warn(
            f"the weights {some(compact)} have 16 bits, so the model will see its updates and gradients rounded. Give "
            "the optimizer the model itself, and not its parameters, and it trains them in float32.",
            stacklevel=4,
        )


def _modules_in(tree: Any) -> Iterator[Module]:
    if isinstance(tree, Module):
        yield tree
    elif isinstance(tree, Mapping | list | tuple):
        for child in tree.values() if isinstance(tree, Mapping) else tree:
            yield from _modules_in(child)


def without_former_parameters(state: Mapping[str, Any], tree: Any, own: Collection[str]) -> dict[str, Any]:
    """A saved optimizer state, without entries for a loaded model's buffers, which older versions trained."""
    buffers = [f".{name}" for name, weight in named(tree, kind=Buffer) if weight.provenance]
    unknown = {key.partition("/")[2] for key in state}.difference(own)
    former = {
        name for name in unknown if any(x.endswith(f".{name}") for x in buffers)
    }  # the optimizer may cover only a submodule
    return {key: x for key, x in state.items() if key.partition("/")[2] not in former}


def matching(tree: Any, pattern: str) -> Sequence[Tensor]:
    if isinstance(tree, Module):
        return tree.matching([pattern], or_loaded_buffers=True)
    weights, pattern = named_weights(tree), as_pattern(pattern)
    if found := [weight for name, weight in weights.items() if is_match(name, pattern)]:
        return found
    raise ArgumentError(f"the pattern {pattern!r} matches no weight. There are {some(list(weights))}.")


def distinct_weights(weights: Any) -> dict[str, Tensor]:
    """Each weight under its first name."""
    firsts: dict[int, tuple[str, Tensor]] = {}
    for name, weight in named_weights(weights).items():
        firsts.setdefault(id(weight), (name, weight))
    return dict(firsts.values())


def trains(weight: Tensor) -> bool:
    return not (isinstance(weight, Parameter) and weight.frozen)


def matched(weights: Mapping[str, Tensor], gradients: Any) -> dict[str, Tensor]:
    """The gradients of the weights that train, in their order. One with several names gets the sum, at its first."""
    given = {name: gradient for name, gradient in named(gradients) if gradient is not None}
    is_pair = isinstance(gradients, tuple) and "0" in given and "0" not in weights
    if is_pair or isinstance(gradients, Module) or ("" in given and "" not in weights):
        raise DTypeError(
            f"gradients must be the dict that sc.grad gives, not a {type(gradients).__name__}. "
            "Of what sc.value_and_grad gives, pass the second."
        )
    if unknown := [name for name in given if name not in weights]:
        raise ArgumentError(
            f"there is no weight for the gradients {some(unknown)}. The weights are {some(list(weights))}. Pass the "
            "gradients by the same model that the optimizer was made for."
        )
    first_names = {id(weight): name for name, weight in reversed(list(weights.items()))}
    found: dict[str, Tensor] = {}
    for name, weight in weights.items():
        if name in given and trains(weight):
            gradient, first = value_of(given[name], f"the gradient of {name!r}"), first_names[id(weight)]
            if gradient.ndim != weight.ndim or gradient.shape != weight.shape:
                raise ShapeError(f"{name!r} has the shape {weight.shape}, but its gradient {hints(gradient.shape)}.")
            term = marked(wrap(reshape_to(gradient, weight.shape)), usage(given[name]))
            found[first] = found[first] + term if first in found else term
    if not found:
        raise ArgumentError("there is no gradient for any weight that trains. Unfreeze some, with model.unfreeze().")
    return found
