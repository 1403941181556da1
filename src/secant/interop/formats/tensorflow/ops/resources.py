"""Variables and lookup tables. The readers give an op the variable's own cell, or the table, in place of a handle.

An op that writes also gives a result, although TensorFlow's may not, so that an output can wait for it.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from secant import ops
from secant.base.dtypes import int32, int64
from secant.base.errors import ShapeError, UnsupportedError
from secant.interop.common import control_flow
from secant.interop.common.checks import require_shape
from secant.interop.formats.tensorflow.nodes import TABLES, VARIABLES
from secant.interop.formats.tensorflow.ops.common import TABLE, is_text, tf_op
from secant.interop.formats.tensorflow.ops.control import resolved
from secant.interop.formats.tensorflow.ops.indexing import BadIndices, gather, gather_nd, update_slice
from secant.interop.graph.op_table import Assigned, Carried, Integers, Measured, Sizes, Weight
from secant.tensor import Tensor, wrap

tf_op(*VARIABLES, *(name for name in TABLES if "Dense" not in name))(resolved)
tf_op("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")(resolved)


@tf_op("ReadVariableOp")
def read_variable(variable: Carried, *, dtype: Any = None) -> Any:
    """What it holds now, which later assignments do not change."""
    return wrap(variable.value) if isinstance(variable, Tensor) else variable


@tf_op("AssignVariableOp", "Assign")
def assign(
    variable: Assigned, x: Tensor, *, dtype: Any = None, validate_shape: bool = False, use_locking: bool = True
) -> Any:
    if is_text(variable):  # it is a constant of the compiled program, which would go on giving the old strings
        raise UnsupportedError("a variable of strings cannot be assigned to. Take the strings as an input.")
    if x.shape != variable.shape:
        raise ShapeError(f"a variable keeps its shape {variable.shape}, and cannot take a value of {x.shape}.")
    variable[...] = x
    return read_variable(variable)


def _updating(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def update(variable: Assigned, x: Tensor, *, dtype: Any = None, use_locking: bool = False) -> Tensor:
        require_shape(x, variable.shape, "the update")
        return assign(variable, combine(variable, x))

    return update


tf_op("AssignAddVariableOp", "AssignAdd")(_updating(operator.add))
tf_op("AssignSubVariableOp", "AssignSub")(_updating(operator.sub))


def _register_scatters(kind: str) -> None:
    scattered = TABLE[f"TensorScatter{kind}"][0].function

    @tf_op(f"ResourceScatterNd{kind}", f"ScatterNd{kind}")
    def by_coordinates(
        variable: Assigned, indices: Tensor, x: Tensor, *, use_locking: bool = True, bad_indices_policy: BadIndices = ""
    ) -> Tensor:
        return assign(variable, scattered(variable, indices, x))

    @tf_op(f"ResourceScatter{kind}", f"Scatter{kind}")
    def by_rows(
        variable: Assigned, indices: Tensor, x: Tensor, *, dtype: Any = None, use_locking: bool = True
    ) -> Tensor:
        rows = x if x.ndim else ops.broadcast_to(x, (*indices.shape, *variable.shape[1:]))
        return by_coordinates(variable, indices[..., None], rows)


for _kind in ("Update", "Add", "Sub", "Min", "Max"):
    _register_scatters(_kind)


@tf_op("ResourceStridedSliceAssign", "StridedSliceAssign")
def assign_slice(
    variable: Assigned,
    begin: Sizes,
    end: Sizes,
    strides: Integers,
    x: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    masks = {"begin_mask": begin_mask, "end_mask": end_mask, "ellipsis_mask": ellipsis_mask}
    masks |= {"new_axis_mask": new_axis_mask, "shrink_axis_mask": shrink_axis_mask}
    return assign(variable, update_slice(variable, begin, end, strides, x, **masks))


@tf_op("ResourceGather")
def gather_variable(
    variable: Weight, indices: Tensor, *, dtype: Any = None, batch_dims: int = 0, validate_indices: bool = True
) -> Tensor:
    return gather(variable, indices, [batch_dims], batch_dims=batch_dims)


@tf_op("ResourceGatherNd")
def gather_nd_variable(variable: Weight, indices: Tensor, *, dtype: Any = None) -> Tensor:
    return gather_nd(variable, indices)


@tf_op("VariableShape")
def variable_shape(variable: Measured, *, out_type: Any = int32) -> Tensor:
    return ops.asarray(variable.shape, dtype=out_type)


@tf_op("VarIsInitializedOp", "IsVariableInitialized")
def is_initialized(variable: Measured, *, dtype: Any = None) -> Tensor:
    return ops.asarray(True)


class Table:
    """A hash table from strings or integers to values of one dtype and shape."""

    def __init__(self, dtype: Any, shape: tuple[int, ...]) -> None:
        self.dtype, self.shape = np.dtype(object if dtype is str else dtype), shape
        self.entries: dict[Any, Any] = {}

    def insert(self, keys: np.ndarray, values: np.ndarray) -> None:
        self.entries.update(zip(keys.ravel().tolist(), values.reshape(keys.size, *self.shape).tolist()))

    def find(self, keys: np.ndarray, default: np.ndarray) -> np.ndarray:
        defaults = np.broadcast_to(default, keys.shape + self.shape).reshape(keys.size, *self.shape)
        found = map(self.entries.get, keys.ravel().tolist(), defaults.tolist())
        return np.array(list(found), self.dtype).reshape(keys.shape + self.shape)


@tf_op("LookupTableFind", "LookupTableFindV2")
def find(table: Table, keys: Any, default: Any, *, Tin: Any = None, Tout: Any = None) -> np.ndarray:
    control_flow.require_eager()
    return table.find(np.asarray(keys), np.asarray(default))


@tf_op("LookupTableSize", "LookupTableSizeV2")
def size(table: Table) -> Tensor:
    control_flow.require_eager()
    return ops.asarray(len(table.entries), dtype=int64)


@tf_op("LookupTableInsert", "LookupTableInsertV2")
def insert(table: Table, keys: Any, values: Any, *, Tin: Any = None, Tout: Any = None) -> Tensor:
    control_flow.require_eager()
    table.insert(np.asarray(keys), np.asarray(values))
    return size(table)


@tf_op("LookupTableRemoveV2")
def remove(table: Table, keys: Any, *, Tin: Any = None) -> Tensor:
    control_flow.require_eager()
    for key in np.asarray(keys).ravel().tolist():
        table.entries.pop(key, None)
    return size(table)


@tf_op("LookupTableImport", "LookupTableImportV2", "InitializeTable", "InitializeTableV2")
def fill(
    table: Table, keys: Any, values: Any, *, Tin: Any = None, Tout: Any = None, Tkey: Any = None, Tval: Any = None
) -> Tensor:
    control_flow.require_eager()
    table.entries = {}
    return insert(table, keys, values)
