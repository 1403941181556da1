"""Finds where a module and its export part ways at a size of 1.

The export takes each dynamic size to be over 1, so `if x.shape[1] > 1` leaves no guard. Most such branches are
shortcuts that change no result, and to refuse them all would refuse most transformers. So both are run, and compared.
"""

import inspect
import warnings
from collections import defaultdict
from typing import Any

import torch
from torch.utils import _pytree as pytree

Axis = tuple[int, int]  # the number of an input, and one of its axes


def guards_against_size_one(module: Any, program: Any, positional: Any, keywords: Any) -> list[str]:
    """In the form of the export's own guards."""
    leaves, tree = pytree.tree_flatten((positional, keywords))
    bound = inspect.signature(module.forward).bind(*positional, **keywords).arguments
    sources = {id(x): f"L{pytree.keystr(path)}" for path, x in pytree.tree_leaves_with_path(dict(bound))}
    trials = _trials(program, len(leaves))
    unchecked = program.module(check_guards=False) if trials else None

    def agrees(axes: frozenset[Axis]) -> bool:
        inputs = list(leaves)
        for number, axis in axes:
            inputs[number] = inputs[number].narrow(axis, 0, 1)
        return all(
            is_same(result_of(module, inputs, tree, is_varied), result_of(unchecked, inputs, tree, is_varied))
            for is_varied in {False, any(isinstance(x, torch.Tensor) and x.is_floating_point() for x in inputs)}
        )

    def tests(axes: frozenset[Axis], relation: str) -> list[str]:
        return [f"{sources[id(leaves[number])]}.size()[{axis}] {relation} 1" for number, axis in sorted(axes)]

    right = [axes for axes in trials if agrees(axes)]
    return [
        " or ".join([*tests(axes, "!="), *(" and ".join(tests(more - axes, "==")) for more in right if more > axes)])
        for axes in trials
        if axes not in right
    ]


def _trials(program: Any, count: int) -> list[frozenset[Axis]]:
    """The axes to shorten together: those of one symbol, those of one size in the example, and all."""
    groups: dict[Any, set[Axis]] = defaultdict(set)
    placeholders = program.graph.find_nodes(op="placeholder")
    for number, node in enumerate(placeholders[len(placeholders) - count :]):
        for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                for key in (str(size.node.expr), size.node.hint, None):
                    groups[key].add((number, axis))
    return list(dict.fromkeys(map(frozenset, groups.values())))


def result_of(module: Any, inputs: list[Any], tree: Any, is_varied: bool = False) -> list[Any] | None:
    """The outputs, or None if it raises. The module, the example and the seed stay as they are."""

    def own(x: torch.Tensor) -> torch.Tensor:  # an example of zeros or ones would hide many a difference
        x = x.clone(memory_format=torch.contiguous_format)
        return x + torch.rand_like(x) if is_varied and x.is_floating_point() else x

    buffers = {name: x.clone() for name, x in sorted(module.named_buffers())}
    with torch.random.fork_rng(devices=[]), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.default_generator.manual_seed(0)
        positional, keywords = pytree.tree_unflatten(pytree.tree_map_only(torch.Tensor, own, inputs), tree)
        try:
            return pytree.tree_leaves(torch.func.functional_call(module, buffers, positional, keywords))
        except Exception:  # whatever the module's own code raises
            return None


def is_same(wanted: list[Any] | None, found: list[Any] | None) -> bool:
    if wanted is None or found is None:
        return wanted is found
    wanted, found = ([torch.as_tensor(x) for x in side if x is not None] for side in (wanted, found))
    return len(wanted) == len(found) and all(map(_is_close, wanted, found))


def _is_close(wanted: torch.Tensor, found: torch.Tensor) -> bool:
    """A shortcut may round otherwise, so the bound is a share of the largest element."""
    if (wanted.shape, wanted.dtype) != (found.shape, found.dtype):
        return False
    if not (wanted.is_floating_point() or wanted.is_complex()) or not wanted.numel():
        return torch.equal(wanted, found)
    share = max(1e-4, 4 * torch.finfo(wanted.dtype).eps)
    return torch.allclose(found, wanted, 0, share * wanted.abs().nan_to_num(0, 0).max().item(), equal_nan=True)
