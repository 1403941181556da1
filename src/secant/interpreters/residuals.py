"""What the derivative of a scan saves from each step. The rest of the step is computed again from that.

By default it is the carried state. A state that is only looked into, such as a table of which a step reads one row, is
replaced by what was read, or memory would grow with the square of the steps. Small results of matmuls are saved too.
"""

from collections.abc import Collection, Iterable, Sequence

from secant.base.sizes import hint, same_shape
from secant.core.graph import Node, Var
from secant.primitives.matmul import is_product

SMALL_SHARE = 4  # what is saved in place of a state is at most one part in so many of it
MOST_MATMUL_RESULTS = 4  # their size, relative to the state's


def depending_on(nodes: Iterable[Node], sources: Iterable[Var]) -> set[Var]:
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def needed_for(nodes: Sequence[Node], outputs: Iterable[Var], given: Collection[Var] = ()) -> list[Node]:
    """The nodes that compute these values from the given ones and the graph's inputs."""
    needed, kept = set(outputs).difference(given), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(var for var in node.inputs if var not in given)
            kept.append(node)
    return kept[::-1]


def choose_residuals(step: Sequence[Node], state: Sequence[Var], wanted: Sequence[Var]) -> list[Var]:
    """The values to save, so that the `wanted` ones follow from them and from the step's other inputs."""
    nodes, saved = needed_for(step, wanted), list[Var]()
    for table in state:
        saved += _read_from(table, nodes, wanted)
    varying = depending_on(nodes, state)
    matmuls = [node.outputs[0] for node in needed_for(nodes, wanted, saved) if is_product(node.primitive)]
    matmuls = [_after_epilogue(var, nodes, wanted) for var in matmuls if var in varying]
    saved += matmuls if _size(matmuls) <= MOST_MATMUL_RESULTS * _size(state) else []
    read = {*wanted, *(var for node in needed_for(nodes, wanted, saved) for var in node.inputs)}
    return [var for var in dict.fromkeys([*state, *saved]) if var in read]


def _after_epilogue(var: Var, nodes: Sequence[Node], wanted: Sequence[Var]) -> Var:
    """If only a chain of elementwise ops reads a value, saving its end costs no more and spares them."""
    while var not in wanted:
        reader, *others = [node for node in nodes if var in node.inputs]
        result = reader.outputs[0]
        is_alike = same_shape(result.shape, var.shape) and result.dtype == var.dtype
        if others or reader.primitive.family != "elementwise" or not is_alike:
            break
        var = result
    return var


def _read_from(table: Var, nodes: Sequence[Node], wanted: Sequence[Var]) -> list[Var]:
    """The small values that are all that is wanted of a table, if there are such."""
    large, small = {table}, []
    for node in nodes:
        if not large.isdisjoint(node.inputs):
            for var in node.outputs:
                if hint(var.size) * SMALL_SHARE > hint(table.size):
                    large.add(var)
                else:
                    small.append(var)
    return small if large.isdisjoint(wanted) and _size(small) * SMALL_SHARE <= hint(table.size) else []


def _size(variables: Iterable[Var]) -> int:
    return sum(hint(var.size) for var in variables)
