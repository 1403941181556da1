"""secant: tensors with automatic differentiation, compiled for your CPU, and models opened from their files."""

import importlib as _importlib
import typing as _typing

import secant.backends as _backends  # noqa: F401  (it registers the devices)
from secant import fft as fft
from secant import image as image
from secant import linalg as linalg
from secant import nn as nn
from secant import random as random
from secant import signal as signal
from secant import sparse as sparse
from secant import special as special
from secant import strings as strings
from secant.base import equivalents as _equivalents
from secant.base.config import config as config
from secant.base.dtypes import (  # noqa: F401
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from secant.base.dtypes import bool_ as bool  # noqa: F401
from secant.base.errors import *
from secant.habits import *
from secant.interop import export as export
from secant.interop import load as load
from secant.interop import load_weights as load_weights
from secant.interop import save as save
from secant.ops import *
from secant.ops.devices import devices as devices
from secant.ops.devices import synchronize as synchronize
from secant.ops.inspection import __array_namespace_info__ as __array_namespace_info__
from secant.tensor import Tensor as Tensor
from secant.transforms import *

_equivalents.advise(Tensor, _equivalents.functions_of(linalg, signal, special) | _equivalents.TENSOR)
_equivalents.advise(nn.Module, _equivalents.MODULE)
_equivalents.advise(random.Generator, _equivalents.GENERATOR)
_equivalents.advise_in(fft, image, linalg, random, signal, special)

__version__ = "0.1.0"
__array_api_version__ = "2025.12"

# Many programs never use these, so they are imported when they are first named.
if _typing.TYPE_CHECKING:
    from secant import data as data
    from secant import debug as debug
    from secant import distributed as distributed
    from secant import extend as extend
    from secant import optim as optim
    from secant import training as training
    from secant.debug import profile as profile
    from secant.generation import generate as generate
    from secant.interop.quantizing.quantize import quantize as quantize
    from secant.training import fit as fit
else:
    _LAZY_PACKAGES = ("data", "debug", "distributed", "extend", "optim", "training")
    _LAZY_FUNCTIONS = {
        "fit": "training",
        "generate": "generation",
        "profile": "debug",
        "quantize": "interop.quantizing.quantize",
    }

    # PyTorch's names. As globals, `from secant import *` would put them over Python's float and int.
    _DTYPE_NAMES = {"double": float64, "float": float32, "half": float16, "int": int32, "long": int64}

    def __getattr__(name):
        if name in _DTYPE_NAMES:
            return _DTYPE_NAMES[name]
        if name in _LAZY_PACKAGES:
            return _importlib.import_module(f"secant.{name}")
        if name in _LAZY_FUNCTIONS:
            return getattr(_importlib.import_module(f"secant.{_LAZY_FUNCTIONS[name]}"), name)
        _equivalents.refuse(__name__, name)

    def __dir__():
        return sorted({*globals(), *_LAZY_PACKAGES, *_LAZY_FUNCTIONS})
