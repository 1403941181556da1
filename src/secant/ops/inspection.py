"""What the Array API lets a library ask of a namespace."""

from typing import Any

from secant.base import dtypes
from secant.base.config import config
from secant.base.dtypes import DType
from secant.core.backend import DEFAULT_DEVICE
from secant.ops._support.arguments import MAX_RANK, as_device
from secant.ops.data_types import isdtype
from secant.ops.devices import devices


class NamespaceInfo:
    """The devices, dtypes and abilities of secant."""

    def capabilities(self) -> dict[str, Any]:
        """Shapes may depend on data everywhere but under `jit` and `vmap`."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        return DEFAULT_DEVICE

    def devices(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(device.name for device in devices()))

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        as_device(device)
        return {
            "real floating": config.default_float,
            "complex floating": dtypes.complex_of(config.default_float),
            "integral": dtypes.int64,
            "indexing": dtypes.int64,
        }

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, DType]:
        """The dtypes that the standard names, so neither float16 nor bfloat16."""
        as_device(device)
        standard = sorted(dtypes.ALL - dtypes.HALVES, key=lambda dtype: ("biufc".index(dtype.kind), dtype.itemsize))
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """The Array API's inspection object.

    >>> sc.__array_namespace_info__().default_device()
    'cpu'
    """
    return NamespaceInfo()
