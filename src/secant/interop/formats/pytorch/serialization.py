"""Reads the graphs in a `.pt2` file's JSON, whose schema is PyTorch's `torch/_export/serde/schema.py`.

A damaged document raises one of the built-in errors, which the reader reports with the file's name.
"""

from typing import Any, TypeVar

from secant.base import dtypes
from secant.base.dtypes import DType
from secant.interop.formats.pytorch.program import Call, Graph, Meta, Ref, named_arguments, op_name

Item = TypeVar("Item")

DTYPES: dict[int, DType] = {
    1: dtypes.uint8,
    2: dtypes.int8,
    3: dtypes.int16,
    4: dtypes.int32,
    5: dtypes.int64,
    6: dtypes.float16,
    7: dtypes.float32,
    8: dtypes.float64,
    10: dtypes.complex64,
    11: dtypes.complex128,
    12: dtypes.bool_,
    13: dtypes.bfloat16,
    28: dtypes.uint16,
    34: dtypes.uint32,
    35: dtypes.uint64,
}
STRIDED = 7  # the layout of a dense tensor
PLAIN = {"as_int": int, "as_bool": bool, "as_string": str, "as_operator": str}
NUMBERS = ("as_sym_int", "as_sym_float", "as_sym_bool")
LISTS = {
    **{f"{kind}s": kind for kind in ("as_tensor", "as_int", "as_float", "as_bool", "as_string", *NUMBERS)},
    "as_optional_tensors": "as_optional_tensor",
    "as_nested_tensors": "as_tensors",
    "as_int_lists": "as_ints",
    "as_float_lists": "as_floats",
}


def of_type(kind: type[Item], value: Any) -> Item:
    if type(value) is not kind:
        raise TypeError(f"{value!r:.40} should be a {kind.__name__}")
    return value


def variant(union: Any) -> tuple[str, Any]:
    """The one field of a union, and its value."""
    (item,) = union.items()
    return item


def argument(union: Any) -> Any:
    return _value(*variant(union))


def _value(kind: str, value: Any) -> Any:
    if kind in PLAIN:
        return of_type(PLAIN[kind], value)
    if kind in LISTS:
        return [_value(LISTS[kind], item) for item in of_type(list, value)]
    if kind in (*NUMBERS, "as_optional_tensor"):
        return argument(value)
    match kind:
        case "as_tensor":
            return Ref(of_type(str, value["name"]))
        case "as_name":
            return Ref(of_type(str, value), is_number=True)
        case "as_float":
            return float(value)  # an infinity or a NaN is a string
        case "as_complex":
            return complex(float(value["real"]), float(value["imag"]))
        case "as_scalar_type":
            return DTYPES.get(value, f"dtype {value}")
        case "as_graph":
            return graph_of(value["graph"])
    return None if kind == "as_none" else kind  # such as a device. No op takes the text of any other kind


def _example_size(size: Any) -> int | None:
    kind, value = variant(size)
    if kind == "as_expr":
        return _example_size(value["hint"]) if value.get("hint") else None
    return of_type(int, value)


def meta_of(tensor: Any) -> Meta:
    shape, strides = (tuple(map(_example_size, tensor[field])) for field in ("sizes", "strides"))
    dtype = DTYPES.get(tensor["dtype"]) if tensor["layout"] == STRIDED else None
    if dtype is not None and len(shape) != len(strides):
        raise ValueError(f"the shape {shape} has the strides {strides}")
    return Meta(dtype, shape, strides, tensor["storage_offset"].get("as_int"))


def _names(arguments: Any) -> tuple[str, ...]:
    def flat(value: Any) -> list[str]:
        if isinstance(value, list):
            return [name for item in value for name in flat(item)]
        return [value.name if isinstance(value, Ref) else ""]

    return tuple(flat([argument(each) for each in arguments]))


def _call(node: Any) -> Call:
    op, outputs = op_name(node["target"]), _names(node["outputs"])
    given = [(of_type(str, each["name"]), argument(each["arg"])) for each in node["inputs"]]
    name = of_type(str, node.get("name") or next(filter(None, outputs), op))
    # The modules that were running, from the outermost, each as "key,path,class"
    _, _, innermost = node["metadata"].get("nn_module_stack", "").rpartition(";")
    path = "".join(innermost.split(",")[1:2])
    return Call(f"{path}/{name}" if path else name, op, named_arguments(op, given), outputs)


def graph_of(graph: Any) -> Graph:
    metas = {name: meta_of(tensor) for name, tensor in graph["tensor_values"].items()}
    outputs = tuple(map(argument, graph["outputs"]))
    return Graph(_names(graph["inputs"]), outputs, tuple(map(_call, graph["nodes"])), metas)
