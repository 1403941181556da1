"""Elementwise math. Operands broadcast, and a float function of integers gives the default float."""

from secant.ops.elementwise.arithmetic import *
from secant.ops.elementwise.complex_numbers import *
from secant.ops.elementwise.exponential import *
from secant.ops.elementwise.extrema import *
from secant.ops.elementwise.rounding import *
from secant.ops.elementwise.signs import *
from secant.ops.elementwise.trigonometric import *
