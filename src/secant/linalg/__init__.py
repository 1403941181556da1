"""Linear algebra on stacks of matrices: the Array API's `linalg` extension, and more of NumPy and SciPy."""

from secant.base.errors import LinAlgError as LinAlgError
from secant.linalg.distances import *
from secant.linalg.exponential import *
from secant.linalg.factored import *
from secant.linalg.structured import *
from secant.ops.linalg.decompositions import *
from secant.ops.linalg.norms import *
from secant.ops.linalg.products import matmul as matmul
from secant.ops.linalg.products import tensordot as tensordot
from secant.ops.linalg.products import vecdot as vecdot
from secant.ops.linalg.solving import *
from secant.ops.linalg.vectors import *
from secant.ops.manipulation import matrix_transpose as matrix_transpose
