"""The public functions, one file a heading of the API reference."""

from secant.ops.creation import *
from secant.ops.elementwise import *
