"""A .tflite file's tables as plain records. The data of its buffers is not read here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from secant.base.dtypes import INTEGERS
from secant.interop.formats.tflite.schema import BUILTINS, IDENTIFIER, OPTIONS, ElementType, element_type
from secant.interop.io.flatbuffer import Content, Table

Item = TypeVar("Item")

ABSENT = -1  # in place of an optional input's tensor
BUFFERS_SLOT = 4  # of the root table
ROOT_SLOTS = 10
BLOCKWISE = 2  # in the union QuantizationDetails
INDEX_DTYPES = {1: np.int32, 2: np.uint16, 3: np.uint8}  # by their codes in the union SparseIndexVector


class Affine(NamedTuple):
    """One scale and zero point, or one for each index of `axis`."""

    scale: np.ndarray
    zero_point: np.ndarray
    axis: int


class Blockwise(NamedTuple):
    """A scale for each block of the last axis. The scales and the zero points are tensors of their own."""

    scales: int
    zero_points: int
    block_size: int


class Level(NamedTuple):
    """One axis of a sparse tensor's traversal: dense, or compressed as the rows of a CSR matrix are."""

    size: int
    segments: np.ndarray | None
    indices: np.ndarray | None


class Sparsity(NamedTuple):
    traversal_order: tuple[int, ...]
    block_map: tuple[int, ...]
    levels: list[Level]


@dataclass
class TensorRecord:
    name: str
    shape: tuple[int, ...]
    dynamic_shape: tuple[int, ...]  # with -1 for each dynamic dimension
    has_rank: bool
    type: ElementType
    buffer: int
    buffer_position: int  # where that number lies in the file
    quantization: Affine | Blockwise | None
    sparsity: Sparsity | None
    is_variable: bool


class Operator(NamedTuple):
    op: str
    version: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: dict[str, Any]
    custom_options: bytes | None  # None for a builtin op


class Subgraph(NamedTuple):
    tensors: list[TensorRecord]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: list[Operator]


class Signature(NamedTuple):
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class Span(NamedTuple):
    start: int
    size: int


class ModelRecord:
    def __init__(self, content: Content) -> None:
        if content.data[4:8] != IDENTIFIER:
            raise ValueError("it does not begin as one does")
        self.content, root = content, content.root()
        self.absolute_offsets: list[int] = []  # where the offsets lie that count from the start of the file
        self.version, self.description = root.scalar(0, np.uint32), root.text(3)
        self.root_targets = {slot: target for slot in range(1, ROOT_SLOTS) if (target := root.target(slot))}
        buffers = root.tables(BUFFERS_SLOT)
        self.buffer_tables = [buffer.start for buffer in buffers]
        self.buffers = [self._data(buffer, 0, 1) for buffer in buffers]
        self._codes = [_operator_code(code) for code in root.tables(1)]
        self.subgraphs = [self._subgraph(subgraph) for subgraph in root.tables(2)]
        self.metadata_buffers = {entry.text(0): entry.scalar(1, np.uint32) for entry in root.tables(6)}
        self.signatures = {signature.text(2): _signature(signature) for signature in root.tables(7)}

    def subgraph(self, index: int) -> Subgraph:
        return item_at(self.subgraphs, index, "subgraph")

    def span(self, buffer: int) -> Span:
        return item_at(self.buffers, buffer, "buffer") if buffer else Span(0, 0)

    def metadata(self, name: str) -> bytes:
        """Empty if the file has no such entry."""
        return self.content.array(*self.span(self.metadata_buffers.get(name, 0)), np.uint8).tobytes()

    def _data(self, table: Table, inline_slot: int, offset_slot: int) -> Span:
        """Bytes in a vector, or after the flatbuffer, which itself cannot exceed 2 GB."""
        if (offset := table.scalar(offset_slot, np.uint64)) > 1:
            self.absolute_offsets.append(table.position(offset_slot))
            span = Span(offset, table.scalar(offset_slot + 1, np.uint64))
        else:
            span = Span(*table.span(inline_slot))
        self.content.require_inside(*span)
        return span

    def _subgraph(self, table: Table) -> Subgraph:
        tensors, operators = list(map(_tensor, table.tables(0))), list(map(self._operator, table.tables(3)))
        return Subgraph(tensors, table.numbers(1), table.numbers(2), operators)

    def _operator(self, table: Table) -> Operator:
        op, version, is_custom = item_at(self._codes, table.scalar(0, np.uint32), "operator code")
        custom = self.content.array(*self._data(table, 5, 9), np.uint8).tobytes() if is_custom else None
        return Operator(
            op, version, table.numbers(1), table.numbers(2), {} if is_custom else _options(op, table), custom
        )


def item_at(items: Sequence[Item], index: int, kind: str) -> Item:
    if not 0 <= index < len(items):
        raise ValueError(f"it refers to {kind} {index}, but has {len(items)}")
    return items[index]


def _operator_code(table: Table) -> tuple[str, int, bool]:
    code = max(table.scalar(0, np.int8), table.scalar(3))  # the older field holds only the codes below 128
    name = BUILTINS[code] if 0 <= code < len(BUILTINS) else f"builtin op {code}"
    return table.text(1) if name == "CUSTOM" else name, table.scalar(2, int, 1), name == "CUSTOM"


def _options(op: str, operator: Table) -> dict[str, Any]:
    slot = 11 if op.startswith(("STABLEHLO_", "REDUCE_WINDOW")) else 3
    if op not in OPTIONS or operator.scalar(slot, np.uint8) != OPTIONS[op].code:
        return {}
    table = operator.table(slot + 1)
    return {field.name: field.read(table, own) for own, field in enumerate(OPTIONS[op].fields) if field and table}


def _signature(table: Table) -> Signature:
    inputs, outputs = ({x.text(0): x.scalar(1, np.uint32) for x in table.tables(slot)} for slot in (0, 1))
    return Signature(table.scalar(4, np.uint32), inputs, outputs)


def _tensor(table: Table) -> TensorRecord:
    shape, type = table.numbers(0), element_type(table.scalar(1, np.int8))
    parameters, sparsity = table.table(4), table.table(6)
    quantization = None
    if table.scalar(10, np.uint32):
        type = ElementType(f"{type.name} in an external buffer")
    elif parameters and parameters.scalar(4, np.uint8) not in (0, BLOCKWISE):
        type = ElementType(f"{type.name} with custom or multi-axis quantization")
    elif parameters and type.dtype in INTEGERS:
        quantization = _quantization(parameters)
    return TensorRecord(
        name=table.text(3),
        shape=shape,
        dynamic_shape=table.numbers(7) or shape,
        has_rank=table.scalar(8, bool, False),
        type=type,
        buffer=table.scalar(2, np.uint32),
        buffer_position=table.position(2),
        quantization=quantization,
        sparsity=_sparsity(sparsity) if sparsity else None,
        is_variable=table.scalar(5, bool, False),
    )


def _quantization(table: Table) -> Affine | Blockwise | None:
    if table.scalar(4, np.uint8) and (details := table.table(5)):
        return Blockwise(*map(details.scalar, range(3)))
    scale = table.array(2, np.float32)
    return Affine(scale, table.array(3, np.int64), table.scalar(6)) if scale.any() else None


def _sparsity(table: Table) -> Sparsity:
    return Sparsity(table.numbers(0), table.numbers(1), list(map(_level, table.tables(2))))


def _level(table: Table) -> Level:
    def indices(slot: int) -> np.ndarray:
        vector, dtype = table.table(slot + 1), INDEX_DTYPES.get(table.scalar(slot, np.uint8))
        if not vector or not dtype:
            raise ValueError("a sparse tensor lacks its indices")
        return vector.array(0, dtype).astype(np.int64)

    return Level(0, indices(2), indices(4)) if table.scalar(0, np.int8) else Level(table.scalar(1), None, None)
