"""Linear algebra on stacks of matrices: the Array API's `linalg` extension, and a little more of NumPy's."""

from secant.base.errors import LinAlgError as LinAlgError
from secant.ops.linalg.factorisations import *  # noqa: F403
from secant.ops.linalg.norms import *  # noqa: F403
from secant.ops.linalg.products import *  # noqa: F403
from secant.ops.linalg.systems import *  # noqa: F403
from secant.ops.linear_algebra import matmul as matmul
from secant.ops.linear_algebra import tensordot as tensordot
from secant.ops.linear_algebra import vecdot as vecdot
from secant.ops.manipulation import matrix_transpose as matrix_transpose
