"""Modules, and the functions that neural networks are made of."""

from secant.nn.module import Module as Module
from secant.tensor import Buffer as Buffer
from secant.tensor import Parameter as Parameter
