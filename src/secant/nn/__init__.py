"""Modules, and the functions that neural networks are made of."""

import importlib as _importlib
import typing as _typing

from secant.base import equivalents as _equivalents
from secant.nn.activations import *
from secant.nn.attention import *
from secant.nn.convolution import *
from secant.nn.dense import *
from secant.nn.distances import *
from secant.nn.dropout import *
from secant.nn.folding import *
from secant.nn.lora import *
from secant.nn.module import Module as Module
from secant.nn.morphology import *
from secant.nn.normalization import *
from secant.nn.pooling import *
from secant.nn.resizing import *
from secant.nn.rotary import *
from secant.nn.sampling import *
from secant.ops.elementwise import sigmoid as sigmoid
from secant.ops.elementwise import tanh as tanh
from secant.ops.indexing import one_hot as one_hot
from secant.tensor import Buffer as Buffer
from secant.tensor import Parameter as Parameter

# A program that only runs a loaded model needs none of these, so they are imported when one is first named.
if _typing.TYPE_CHECKING:
    from secant.nn import functional as functional
    from secant.nn import init as init
    from secant.nn.layers import *
    from secant.nn.losses import *
else:

    def _for_training():
        packages = [_importlib.import_module(f"secant.nn.{name}") for name in ("layers", "losses")]
        return {name: item for package in packages for name, item in vars(package).items() if callable(item)}

    def __getattr__(name):
        if name in ("functional", "init", "losses"):
            return _importlib.import_module(f"secant.nn.{name}")
        if not name.startswith("_"):
            globals().update(_for_training())
        if name not in globals():
            _equivalents.refuse(__name__, name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_for_training(), "functional", "init"})
