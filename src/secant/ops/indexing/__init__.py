"""Reading and writing elements by index."""

from secant.ops.indexing import subscripting as subscripting  # registers what Tensor's operators call
from secant.ops.indexing.diagonals import *
from secant.ops.indexing.gathering import *
from secant.ops.indexing.indices import *
from secant.ops.indexing.scattering import *
