"""The public functions, one file a heading of the API reference."""

import types
import typing

from secant.ops.aliases import *
from secant.ops.arranging import *
from secant.ops.blocks import *
from secant.ops.constants import *
from secant.ops.contraction import *
from secant.ops.coordinates import *
from secant.ops.creation import *
from secant.ops.data_types import *
from secant.ops.elementwise import *
from secant.ops.indexing import *
from secant.ops.linear_algebra import *
from secant.ops.logic import *
from secant.ops.manipulation import *
from secant.ops.numerics import *
from secant.ops.padding import *
from secant.ops.reductions import *
from secant.ops.sampled import *
from secant.ops.scattering import *
from secant.ops.searching import *
from secant.ops.sorting import *
from secant.ops.statistics import *

if not typing.TYPE_CHECKING:  # `import *` would otherwise bring this package's modules along
    __all__ = [name for name, item in vars().items() if name[0] != "_" and not isinstance(item, types.ModuleType)]
