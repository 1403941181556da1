"""The public functions, with a file or a package for each heading of the Array API and of NumPy's manual."""

import types
import typing

from secant.ops.aliases import *
from secant.ops.bitwise import *
from secant.ops.constants import *
from secant.ops.creation import *
from secant.ops.data_types import *
from secant.ops.elementwise import *
from secant.ops.indexing import *
from secant.ops.linalg.einsum import *
from secant.ops.linalg.products import *
from secant.ops.logic import *
from secant.ops.manipulation import *
from secant.ops.numerical import *
from secant.ops.polynomials import *
from secant.ops.searching import *
from secant.ops.sets import *
from secant.ops.sorting import *
from secant.ops.statistical import *

if not typing.TYPE_CHECKING:  # `import *` would otherwise bring this package's modules along
    __all__ = [name for name, item in vars().items() if name[0] != "_" and not isinstance(item, types.ModuleType)]
