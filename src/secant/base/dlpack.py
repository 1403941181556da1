"""Exchanging arrays by DLPack. NumPy makes and reads the capsules.

NumPy has no bfloat16, so that travels as uint16, and the type code in the capsule is changed on the way. So is the
device of an array on a GPU: NumPy describes its memory, and never reads it.
"""

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from secant.base.dtypes import DType, bfloat16, uint16
from secant.base.errors import ExchangeError

HOST = (1, 0)  # kDLCPU, and its only device
CUDA = 2  # kDLCUDA
UNSIGNED_CODE, BFLOAT_CODE = 1, 4
IS_COPIED = 1 << 1  # among the flags: the consumer alone holds the memory


class _Header(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("header", _Header),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _versioned(capsule: Any) -> _Versioned | None:
    """None for a capsule from before version 1, or a layout that is not known here."""
    name = _name_of(capsule)
    if name != b"dltensor_versioned":
        return None
    managed = _Versioned.from_address(_address_in(capsule, name))
    return managed if managed.version[0] <= 1 else None


def _header_of(capsule: Any) -> _Header | None:
    """None for a layout that is not known here."""
    name = _name_of(capsule)
    if name == b"dltensor":
        return _Header.from_address(_address_in(capsule, name))
    managed = _versioned(capsule)
    return managed.header if managed else None


def export(array: np.ndarray, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    """A capsule with a copy of the array, or with `copy=False` a read-only view of it."""
    if stream is not None:
        raise ExchangeError("stream must be None, since the numbers are exported from the host.")
    if dl_device is not None and tuple(dl_device) != HOST:
        raise ExchangeError(f"dl_device is {dl_device}, but only the host, {HOST}, can be exported to.")
    _require_read_only_mark(max_version, is_shared=copy is False)
    return _capsule(array if copy is False else array.copy(), HOST, max_version, is_shared=copy is False)


def _require_read_only_mark(max_version: Any, is_shared: bool) -> None:
    if is_shared and (max_version is None or max_version[0] < 1):
        raise ExchangeError(
            "copy=False shares a tensor's memory read-only, which DLPack can mark only from version 1 on. "
            "Pass max_version=(1, 0), or allow a copy."
        )


def _capsule(array: np.ndarray, device: tuple[int, int], max_version: Any, is_shared: bool) -> Any:
    view = array.view(uint16 if array.dtype == bfloat16 else array.dtype)
    if is_shared:
        view.flags.writeable = False
    capsule = view.__dlpack__(max_version=max_version)
    if not is_shared and (managed := _versioned(capsule)):
        managed.flags |= IS_COPIED
    if header := _header_of(capsule):
        header.device[:], header.code = device, BFLOAT_CODE if array.dtype == bfloat16 else header.code
    return capsule


class _Relabelled:
    """A producer whose bfloat16 is offered as uint16. With a stream, its memory is also offered as the host's."""

    def __init__(self, producer: Any, **stream: int) -> None:
        self._producer, self._stream, self._is_bfloat16 = producer, stream, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options, **self._stream)
        header = _header_of(capsule)
        if header and (header.code, header.bits) == (BFLOAT_CODE, 16):
            header.code, self._is_bfloat16 = UNSIGNED_CODE, True
        if header and self._stream:
            header.device[:] = HOST
        return capsule

    def array(self, **options: Any) -> np.ndarray:
        try:
            array = np.from_dlpack(self, **options)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise ExchangeError(f"the {type(self._producer).__name__} cannot be read by DLPack: {error}") from error
        return array.view(bfloat16) if self._is_bfloat16 else array


def view_of(producer: Any, may_copy: bool) -> np.ndarray:
    """Another library's array. One on another device is copied to the host by its producer."""
    if producer.__dlpack_device__()[0] == HOST[0]:
        return _Relabelled(producer).array()
    return _Relabelled(producer).array(device="cpu", copy=None if may_copy else False)


class DeviceArray(NamedTuple):
    """An array in a GPU's memory, which lives as long as its owner."""

    owner: object
    address: int
    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...] | None = None  # in elements, unless it is contiguous


class _Opaque:
    """Holds an array that not even a debugger may print."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array


def export_from_device(array: DeviceArray, device: tuple[int, int], max_version: Any, is_shared: bool) -> Any:
    _require_read_only_mark(max_version, is_shared)
    layout = {
        "version": 3,
        "data": (array.address, False),
        "shape": array.shape,
        "typestr": f"|V{array.dtype.itemsize}",
    }
    described = np.asarray(SimpleNamespace(__array_interface__=layout, owner=array.owner))
    return _capsule(described.view(array.dtype), device, max_version, is_shared)


def take_from_device(producer: Any, stream: int) -> DeviceArray:
    """The producer makes this stream wait for its numbers."""
    array = _Relabelled(producer, stream=stream).array()
    strides = None if array.flags.c_contiguous else tuple(stride // array.itemsize for stride in array.strides)
    return DeviceArray(_Opaque(array), array.ctypes.data, array.shape, array.dtype, strides)
