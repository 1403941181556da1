"""Changing shapes, and rearranging elements. What NumPy returns as a view refuses writes while its source lives."""

from secant.ops.manipulation.editing import *
from secant.ops.manipulation.image_blocks import *
from secant.ops.manipulation.joining import *
from secant.ops.manipulation.padding import *
from secant.ops.manipulation.rearranging import *
from secant.ops.manipulation.shapes import *
from secant.ops.manipulation.splitting import *
from secant.ops.manipulation.tiling import *
from secant.ops.manipulation.transposing import *
