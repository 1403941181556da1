"""The source-file template: what a model keeps of its file, so that it can be saved back even if the file is gone.

A reader notes where in the file each array was stored. The Model's weights then replace those arrays in the template,
so no weight is held twice.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from secant.base.errors import UnsupportedError
from secant.tensor import Tensor

if TYPE_CHECKING:
    from secant.interop.graph.source import SourceGraph


@dataclass(frozen=True, eq=False)
class Template:
    skeleton: Any  # the file without its weights, as the format's writer wants it
    inputs: frozenset[str]
    outputs: frozenset[str]
    arrays: dict[Any, np.ndarray]  # by their place in the file: those that are no weights
    cells: dict[Any, list[Tensor]] = field(default_factory=dict)  # likewise: the weights read from each place
    format: str = ""  # the name of the file's Format, which `load` fills in

    def is_whole(self, graph: SourceGraph) -> bool:
        """Whether a graph is all of this file's, and no cut."""
        return self.inputs.issuperset(graph.inputs) and self.outputs == set(graph.outputs)

    def numbers(self, current: Callable[[Tensor], Any]) -> dict[Any, np.ndarray]:
        """What each place should hold now. `current` gives a weight's value."""
        numbers = dict(self.arrays)
        for place, cells in self.cells.items():
            numbers[place], *others = (np.asarray(current(cell)) for cell in cells)
            if any(other.tobytes() != numbers[place].tobytes() for other in others):
                raise UnsupportedError(f"several weights that now differ are stored once, as {place!r}. Save as .onnx.")
        return numbers


def with_template(graph: SourceGraph, skeleton: Any, arrays: dict[Any, np.ndarray]) -> SourceGraph:
    """A reader's graph, whose constants are the very objects in `arrays`."""
    template = Template(skeleton, frozenset(graph.inputs), frozenset(graph.outputs), arrays)
    return replace(graph, template=template)


def following_weights(before: SourceGraph, after: SourceGraph) -> SourceGraph:
    """`after`, with its template pointing to the weights that replaced constants of `before`.

    The template of a cut drops the arrays that the cut does not use, so that they can be freed.
    """
    if (template := after.template) is None:
        return after
    made, in_use = defaultdict(list), set[int]()
    for old, new in zip(before.all_graphs(), after.all_graphs(), strict=True):
        in_use.update(map(id, [*new.constants.values(), *new.weights.values()]))
        for name in old.constants.keys() & new.weights.keys():
            made[id(old.constants[name])].append(new.weights[name])
    cells = template.cells | {place: made[id(array)] for place, array in template.arrays.items() if id(array) in made}
    arrays = {place: array for place, array in template.arrays.items() if place not in cells}
    if not template.is_whole(after):
        arrays = {place: array for place, array in arrays.items() if id(array) in in_use}
        cells = {place: held for place, held in cells.items() if not in_use.isdisjoint(map(id, held))}
    return replace(after, template=replace(template, arrays=arrays, cells=cells))
