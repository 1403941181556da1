"""Linear algebra on stacks of matrices: the Array API's `linalg` extension, and a little more of NumPy's."""

from secant.base.errors import LinAlgError as LinAlgError
from secant.ops.linalg.decompositions import *  # noqa: F403
from secant.ops.linalg.norms import *  # noqa: F403
from secant.ops.linalg.products import matmul as matmul
from secant.ops.linalg.products import tensordot as tensordot
from secant.ops.linalg.products import vecdot as vecdot
from secant.ops.linalg.solving import *  # noqa: F403
from secant.ops.linalg.vectors import *  # noqa: F403
from secant.ops.manipulation import matrix_transpose as matrix_transpose
