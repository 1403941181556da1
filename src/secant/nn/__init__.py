"""Modules, and the functions that neural networks are made of."""

from secant.nn import init as init
from secant.nn.activations import *
from secant.nn.attention import *
from secant.nn.convolution import *
from secant.nn.dense import *
from secant.nn.distances import *
from secant.nn.dropout import *
from secant.nn.layers import *
from secant.nn.lora import *
from secant.nn.losses import *
from secant.nn.module import Module as Module
from secant.nn.morphology import *
from secant.nn.normalization import *
from secant.nn.pooling import *
from secant.nn.resizing import *
from secant.ops.elementwise import sigmoid as sigmoid
from secant.ops.elementwise import tanh as tanh
from secant.tensor import Buffer as Buffer
from secant.tensor import Parameter as Parameter
