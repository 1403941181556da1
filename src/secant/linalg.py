"""Linear algebra on stacks of matrices: the Array API's `linalg` extension, and a little more of NumPy's."""

from secant.base.errors import LinAlgError as LinAlgError
from secant.ops.linalg.factorisations import *  # noqa: F403
from secant.ops.linalg.systems import *  # noqa: F403
