"""Costly ops on a reduction's results, moved to a kernel of their own.

Inside the reduction they would run once for each row, on a single lane. After it, they run on whole vectors.
"""

from collections.abc import Collection, Iterable, Iterator

from secant.base.sizes import hint, is_one, product, same_shape
from secant.compiler.fusion import Group
from secant.core.graph import Node, Var

MANY_ROWS, SHORT_ROW = 256, 128


def with_row_results_apart(groups: Iterable[Group], cheap: Collection[str]) -> Iterator[Group]:
    for group in groups:
        yield group
        tail = _after_last_pass(group) if _has_many_short_rows(group) else []
        if all(node.primitive.name in cheap for node in tail):
            continue
        made, read = {node.outputs[0] for node in tail}, [var for node in tail for var in node.inputs]
        outputs = [var for var in group.outputs if var in made]
        group.nodes = [node for node in group.nodes if node not in tail]
        kept = dict.fromkeys([*group.outputs, *(var for var in read if var in group.passes)])
        group.outputs = [var for var in kept if var not in made]
        yield Group(group.row_shape, group.position + 0.5, nodes=tail, passes=dict.fromkeys(made, 0), outputs=outputs)


def _has_many_short_rows(group: Group) -> bool:
    if not group.axes or not all(map(is_one, group.shape[group.axes[-1] + 1 :])):
        return False
    rows = hint(product(group.row_shape))
    return rows >= MANY_ROWS and hint(product(group.shape)) <= rows * SHORT_ROW


def _after_last_pass(group: Group) -> list[Node]:
    """The ops on each row's results that no pass over the row waits for."""
    tail, needed = list[Node](), set[Var]()
    for node in reversed(group.nodes):
        (result,) = node.outputs
        if (
            node.primitive.family == "elementwise"
            and result not in needed
            and not same_shape(result.shape, group.shape)
        ):
            tail.append(node)
        else:
            needed.update(node.inputs)
    return tail[::-1]
