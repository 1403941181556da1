"""The layers. They have PyTorch's names, defaults, weight names and layouts."""

from secant.nn.layers.activations import *
from secant.nn.layers.containers import *
from secant.nn.layers.dense import *
