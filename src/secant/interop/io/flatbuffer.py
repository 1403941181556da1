"""Reading FlatBuffers and FlexBuffers that may be damaged.

The `flatbuffers` package has no verifier. An offset out of bounds raises one of `DAMAGE` there. What is left to check
here is that many offsets to the same bytes cannot make a small file cost much time or memory.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from flatbuffers import flexbuffers, number_types, table

DAMAGE = (struct.error, ArithmeticError, LookupError, TypeError, ValueError)

MOST_REREADS = 4  # how many times over the bytes of a file may be read. Writers share few strings and vectors
TABLE_COST = 16  # bytes that a table counts as

SCALARS = {
    bool: number_types.BoolFlags,
    float: number_types.Float32Flags,
    int: number_types.Int32Flags,
    np.int8: number_types.Int8Flags,
    np.uint8: number_types.Uint8Flags,
    np.uint32: number_types.Uint32Flags,
    np.int64: number_types.Int64Flags,
    np.uint64: number_types.Uint64Flags,
}


class Content:
    """The bytes of a file. Everything that is read from them is a copy."""

    def __init__(self, data: Any) -> None:
        self.data, self._allowance = data, MOST_REREADS * len(data) + 2**20

    def root(self) -> Table:
        return Table(self, table.Table(self.data, 0).Indirect(0))

    def charge(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise ValueError("its tables refer to the same bytes over and over")

    def require_inside(self, start: int, size: int) -> None:
        if start + size > len(self.data):
            raise ValueError(f"it refers to {size:,} bytes at {start:,}, but has only {len(self.data):,}")

    def array(self, start: int, count: int, dtype: Any) -> np.ndarray:
        size = count * np.dtype(dtype).itemsize
        self.require_inside(start, size)
        self.charge(size)
        return np.frombuffer(self.data, dtype, count, start).copy()


class Table:
    """A field is named by its slot: its index in the schema, in which a union counts as its type and then its value."""

    def __init__(self, content: Content, start: int) -> None:
        content.charge(TABLE_COST)
        self._content, self.start, self._table = content, start, table.Table(content.data, start)

    def position(self, slot: int) -> int:
        """Where the field lies in the file, or 0 if it is absent."""
        offset = self._table.Offset(4 + 2 * slot)
        return offset and self.start + offset

    def target(self, slot: int) -> int:
        """Where the table, string or vector lies that the field refers to, or 0."""
        position = self.position(slot)
        return position and self._table.Indirect(position)

    def scalar(self, slot: int, kind: type = int, default: Any = 0) -> Any:
        position = self.position(slot)
        return self._table.Get(SCALARS[kind], position) if position else default

    def span(self, slot: int) -> tuple[int, int]:
        """Where a vector's elements start, and how many there are."""
        target = self.target(slot)
        return (target + 4, self._table.Get(number_types.Uint32Flags, target)) if target else (0, 0)

    def array(self, slot: int, dtype: Any) -> np.ndarray:
        return self._content.array(*self.span(slot), dtype)

    def numbers(self, slot: int, dtype: Any = np.int32) -> tuple[Any, ...]:
        return tuple(self.array(slot, dtype).tolist())

    def text(self, slot: int) -> str:
        return self.array(slot, np.uint8).tobytes().decode(errors="replace")

    def table(self, slot: int) -> Table | None:
        target = self.target(slot)
        return Table(self._content, target) if target else None

    def tables(self, slot: int) -> list[Table]:
        start, _ = self.span(slot)
        offsets = self.numbers(slot, np.uint32)
        return [Table(self._content, start + 4 * index + offset) for index, offset in enumerate(offsets)]


def flat_flexbuffer(data: bytes) -> dict[str, Any] | tuple[Any, ...]:
    """A FlexBuffer map of scalars, strings and vectors of those, or one such vector. Strings stay bytes."""
    allowance = Content(data)

    def scalar(item: flexbuffers.Ref) -> Any:
        if item.IsMap or item.IsVector or item.IsTypedVector or item.IsFixedTypedVector:
            raise ValueError("its options are nested")
        value = item.AsStringBytes if item.IsString else item.Value
        allowance.charge(TABLE_COST + (len(value) if isinstance(value, bytes | str) else 0))
        return value

    def value(item: flexbuffers.Ref) -> Any:
        if item.IsTypedVector or item.IsFixedTypedVector:
            return tuple(map(scalar, item.AsTypedVector if item.IsTypedVector else item.AsFixedTypedVector))
        return tuple(map(scalar, item.AsVector)) if item.IsVector and not item.IsMap else scalar(item)

    root = flexbuffers.GetRoot(data)
    if root.IsMap:
        return {scalar(key): value(item) for key, item in zip(root.AsMap.Keys, root.AsMap.Values)}
    return tuple(map(scalar, root.AsVector))
