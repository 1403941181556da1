"""A `take` of rows, fused into the elementwise kernel that reads it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from secant.backends.cpu.kernels.access import Dense
from secant.base.sizes import Size, hint, is_one, same_shape
from secant.compiler.fusion import Group
from secant.compiler.views import View
from secant.core.graph import Var

NARROWEST = 16  # elements of a row


@dataclass(frozen=True, eq=False)
class LookedUp(View):
    """The table's first row, repeated. Only a map kernel may read it, which moves each row by its index."""

    lookup: tuple[Dense, Size, Size]  # the indices, and the table's height and stride


def looked_up(table: View, indices: View) -> LookedUp:
    lookup = Dense(indices.buffer, indices.offset), table.shape[0], table.strides[0]
    return LookedUp(table.buffer, table.offset, (*indices.shape, table.shape[1]), (0, 1), lookup)


def fusable_lookups(groups: Sequence[Group], stored: Collection[Var]) -> Iterator[Group]:
    """The operands must be temporaries that nothing else reads, so that they are not overwritten meanwhile."""
    readers: dict[Var, set[Group]] = defaultdict(set)
    for group in groups:
        for var in group.inputs:
            readers[var].add(group)
    temporaries = {var for group in groups for var in group.outputs}.difference(stored)
    for group in groups:
        if not (node := group.anchor) or node.primitive.name != "take" or node.params["axis"]:
            continue
        (table, indices), (result,) = node.inputs, node.outputs
        is_private = all(var in temporaries and len(readers[var]) == 1 for var in (table, indices, result))
        if is_private and (table.ndim, indices.ndim) == (2, 1) and hint(table.shape[1]) >= NARROWEST:
            (reader,) = readers[result]
            is_map = not reader.anchor and not reader.axes and same_shape(reader.shape, result.shape)
            if is_map and not is_one(indices.size):
                yield group
