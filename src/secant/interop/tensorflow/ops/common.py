"""The table of TensorFlow's ops, and the conventions that many of them share."""

from collections.abc import Callable

from secant.interop.table import Function, OpTable

TABLE = OpTable()

# These only repeat the types or the number of a node's inputs, so readers leave them out.
IMPLIED_ATTRIBUTES = frozenset(
    "N T TArgs TI Ta Taxis Tb Tblock_shape Tcrops Tdim Tidx Tindices Tlabels Tlen Tmultiples Tnumsegments "
    "Tpaddings Tperm Tparams Tsegmentids Tshape Tshift Tsplits Tvalues T_threshold S SrcT U index_type Index".split()
)


def tf_op(*names: str, outputs: int | None = 1) -> Callable[[Function], Function]:
    """Registers a function under each name. TensorFlow has no versions of an op: a changed op has a new name."""

    def add(function: Function) -> Function:
        for name in names:
            TABLE.register(name, since=1, outputs=outputs)(function)
        return function

    return add
