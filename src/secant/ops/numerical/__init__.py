"""Numerical methods on the samples of a function."""

from secant.ops.numerical.calculus import *
from secant.ops.numerical.convolution import *
from secant.ops.numerical.interpolation import *
