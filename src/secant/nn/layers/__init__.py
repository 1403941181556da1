"""The layers. They have PyTorch's names, defaults, weight names and layouts."""

from secant.nn.layers.activations import *
from secant.nn.layers.attention import *
from secant.nn.layers.containers import *
from secant.nn.layers.convolution import *
from secant.nn.layers.dense import *
from secant.nn.layers.dropout import *
from secant.nn.layers.losses import *
from secant.nn.layers.normalization import *
from secant.nn.layers.padding import *
from secant.nn.layers.pooling import *
from secant.nn.layers.recurrent import *
from secant.nn.layers.shapes import *
from secant.nn.layers.transformer import *
