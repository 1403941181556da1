"""The fields of TensorFlow's protobuf messages that a reader needs.

They live in a pool of their own, so secant and TensorFlow can be imported in one process.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message, message_factory

from secant.base.errors import ModelError, SecantError
from secant.interop.io import protobuf
from secant.interop.io.files import ModelFile

# In the order of their numbers. A reference to a variable of the type has that number plus REFERENCE.
TYPE_NAMES = (
    "invalid", "float", "double", "int32", "uint8", "int16", "int8", "string", "complex64", "int64", "bool", "qint8",
    "quint8", "qint32", "bfloat16", "qint16", "quint16", "uint16", "complex128", "half", "resource", "variant",
    "uint32", "uint64",
)  # fmt: skip
REFERENCE = 100

# A field is name:number:type. `*` repeats a type, `{}` maps strings to it, and `?` makes the field one of a choice.
MESSAGES = {
    "Dim": "size:1:int64",
    "Shape": "dim:2:*Dim unknown_rank:3:bool",
    "Tensor": "dtype:1:Type tensor_shape:2:Shape tensor_content:4:bytes float_val:5:*float double_val:6:*double "
    "int_val:7:*int32 string_val:8:*bytes scomplex_val:9:*float int64_val:10:*int64 bool_val:11:*bool "
    "dcomplex_val:12:*double half_val:13:*int32 uint32_val:16:*uint32 uint64_val:17:*uint64",
    "Named": "name:1:string",
    "List": "s:2:*bytes i:3:*int64 f:4:*float b:5:*bool type:6:*Type shape:7:*Shape tensor:8:*Tensor func:9:*Named",
    "Attribute": "list:1:?List s:2:?bytes i:3:?int64 f:4:?float b:5:?bool type:6:?Type shape:7:?Shape "
    "tensor:8:?Tensor placeholder:9:?string func:10:?Named",
    "Node": "name:1:string op:2:string input:3:*string attr:5:{}Attribute",
    "Argument": "name:1:string type:3:Type",
    "Op": "name:1:string input_arg:2:*Argument output_arg:3:*Argument",
    "Function": "signature:1:Op node_def:3:*Node ret:4:{}string",
    "Library": "function:1:*Function",
    "Versions": "producer:1:int32",
    "Graph": "node:1:*Node library:2:Library versions:4:Versions",
    # A SavedModel
    "TensorInfo": "name:1:string dtype:2:Type tensor_shape:3:Shape",
    "Signature": "inputs:1:{}TensorInfo outputs:2:{}TensorInfo",
    "MetaInfo": "tags:4:*string tensorflow_version:5:string",
    "Saver": "restore_op_name:3:string",
    "Names": "value:1:*string",
    "Blobs": "value:1:*bytes",
    "Any": "value:2:bytes",
    "Anys": "value:1:*Any",
    "Collection": "node_list:1:Names bytes_list:2:Blobs any_list:5:Anys",
    "Asset": "tensor_info:1:TensorInfo filename:2:string",
    "SavedVariable": "trainable:3:bool",
    "SavedObject": "variable:7:SavedVariable",
    "SavedObjects": "nodes:1:*SavedObject",
    "MetaGraph": "meta_info_def:1:MetaInfo graph_def:2:Graph saver_def:3:Saver collection_def:4:{}Collection "
    "signature_def:5:{}Signature asset_file_def:6:*Asset object_graph_def:7:SavedObjects",
    "SavedModel": "meta_graphs:2:*MetaGraph",
    # Its variables
    "BundleHeader": "num_shards:1:int32 endianness:2:int32",
    "Extent": "start:1:int64 length:2:?int64",
    "Slice": "extent:1:*Extent",
    "BundleEntry": "dtype:1:Type shape:2:Shape shard_id:3:int32 offset:4:int64 size:5:int64 crc32c:6:fixed32 "
    "slices:7:*Slice",
    "TrackedTensor": "checkpoint_key:3:string",
    "TrackedObject": "attributes:2:*TrackedTensor",
    "TrackedObjects": "nodes:1:*TrackedObject",
}

Field = descriptor_pb2.FieldDescriptorProto
PARSE_ERRORS = (message.DecodeError, json_format.Error)


def new(name: str) -> Any:
    """An empty message."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))()


def parse(name: str, content: bytes | memoryview) -> Any:
    parsed = new(name)
    parsed.ParseFromString(content)
    return parsed


def parse_file(name: str, file: ModelFile) -> Any:
    return protobuf.parse(new(name), file)


@contextmanager
def reading(file: ModelFile, kind: str) -> Iterator[None]:
    """Turns whatever a damaged file makes go wrong into an error that names the file."""
    try:
        yield
    except SecantError:
        raise
    except (*PARSE_ERRORS, RecursionError) as error:
        raise ModelError(f"{file.label} is cut off or damaged, or is not {kind}: it does not parse.") from error
    except OSError as error:
        raise ModelError(f"a file of {file.label} cannot be read: {error}.") from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{file.label} is cut off or damaged, or is not {kind}: {error!s:.300}.") from error


@functools.cache
def _pool() -> Any:
    schema = descriptor_pb2.FileDescriptorProto(name="tensorflow.proto", syntax="proto3")
    types = schema.enum_type.add(name="Type")
    for number, name in enumerate(TYPE_NAMES):
        types.value.add(name=f"DT_{name.upper()}", number=number)
        types.value.add(name=f"DT_{name.upper()}_REF", number=number + REFERENCE)
    for name, fields in MESSAGES.items():
        owner = schema.message_type.add(name=name)
        for field in fields.split():
            _add_field(owner, *field.split(":"))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return pool


def _add_field(owner: Any, name: str, number: str, kind: str) -> None:
    label = Field.LABEL_REPEATED if kind[0] in "*{" else Field.LABEL_OPTIONAL
    field, element = owner.field.add(name=name, number=int(number), label=label), kind.lstrip("*?{}")
    if kind[0] == "?":
        field.oneof_index = 0
        if not owner.oneof_decl:
            owner.oneof_decl.add(name="value")
    if kind[0] == "{":
        entry = owner.nested_type.add(name=f"{name.title().replace('_', '')}Entry", options={"map_entry": True})
        _add_field(entry, "key", "1", "string")
        _add_field(entry, "value", "2", element)
        field.type, field.type_name = Field.TYPE_MESSAGE, f".{owner.name}.{entry.name}"
    elif element[0].isupper():
        field.type, field.type_name = Field.TYPE_ENUM if element == "Type" else Field.TYPE_MESSAGE, f".{element}"
    else:
        field.type = getattr(Field, f"TYPE_{element.upper()}")
