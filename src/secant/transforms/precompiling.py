"""The sizes for which `precompile` prepares a function or a model.

One trace serves every size of a dynamic dimension from 2 up, and a size of 1 has its own. So by default each dimension
is tried at a typical size and at 1, in every combination.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import TypeAlias

from secant.base.errors import ArgumentError, ModelError, ShapeError
from secant.transforms.spec import Spec

Sizes: TypeAlias = Mapping[str, int | Iterable[int]]

TYPICAL_BATCH, TYPICAL_LENGTH = 8, 64  # a length that most networks can halve five times
IMAGE_RANK = 4  # from this rank on, only the batch is tried at 1
MOST_COMBINATIONS = 1024


def for_each_combination(
    specs: Sequence[Spec],
    sizes: Sizes | None,
    prepare: Callable[[Mapping[str, int]], object],
    group_of: Callable[[str], Hashable] = str,
) -> None:
    """Call `prepare` with a size for each dynamic dimension. Those of one group get the same, unless `sizes` names one.

    A size of 1 that was not asked for may be one that the function rejects, and is then left out.
    """
    defaults, asked = _default_sizes(specs), _checked(sizes)
    if unknown := [name for name in asked if name not in defaults]:
        listed = ", ".join(map(repr, defaults)) or "none"
        raise ArgumentError(f"precompile: there is no dynamic dimension {unknown[0]!r}. The inputs have {listed}.")
    groups = {name: name if name in asked else group_of(name) for name in defaults}
    choices = {group: asked.get(name, defaults[name]) for name, group in groups.items()}
    if (count := math.prod(map(len, choices.values()))) > MOST_COMBINATIONS:
        raise ArgumentError(
            f"precompile: the sizes make {count:,} combinations, and the limit is {MOST_COMBINATIONS:,}. Give fewer in "
            "sizes=. One typical size of a dimension serves all from 2 up."
        )
    for combination in itertools.product(*choices.values()):
        chosen = dict(zip(choices, combination))
        dims = {name: chosen[group] for name, group in groups.items()}
        try:
            prepare(dims)
        except (ShapeError, ModelError, IndexError) as error:
            if not any(size == 1 and name not in asked for name, size in dims.items()):
                error.add_note(f"precompile tried the sizes {dims}. Choose others with sizes=.")
                raise


def shape_at(spec: Spec, dims: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(dims[size] if isinstance(size, str) else size for size in spec.shape or ())


def _default_sizes(specs: Sequence[Spec]) -> dict[str, list[int]]:
    """The typical one is first, since kernels are tuned to the size that was traced."""
    found: dict[str, list[int]] = {}
    for spec in specs:
        if spec.shape is None:
            raise ShapeError("precompile: a Spec needs a shape, such as ('batch', 3).")
        for axis, name in enumerate(spec.shape):
            if isinstance(name, str):
                ones = [1] if axis == 0 or len(spec.shape) < IMAGE_RANK else []
                found.setdefault(name, [TYPICAL_LENGTH if axis else TYPICAL_BATCH, *ones])
    return found


def _checked(sizes: Sizes | None) -> dict[str, list[int]]:
    if not isinstance(sizes, Mapping | None):
        raise ArgumentError(f"precompile: sizes must be a dict such as {{'batch': [1, 32]}}, not {sizes!r}.")
    found = {}
    for name, given in (sizes or {}).items():
        counts = list(itertools.islice(given, MOST_COMBINATIONS + 1)) if isinstance(given, Iterable) else [given]
        if not counts or not all(isinstance(count, Integral) and count >= 0 for count in counts):
            raise ArgumentError(f"precompile: the size of {name!r} must be a count or a list of counts, not {given!r}.")
        found[name] = sorted(set(map(int, counts)), reverse=True)
    return found
