"""The table of ATen ops. Each module adds its own as it is imported."""

from secant.interop.formats.pytorch.ops import (  # noqa: F401
    activations,
    attention,
    backward,
    control,
    creation,
    elementwise,
    images,
    indexing,
    losses,
    matrices,
    norms,
    random,
    recurrent,
    reductions,
    resizing,
    shapes,
    signals,
    sorting,
    symbolic,
)
from secant.interop.formats.pytorch.ops.common import TABLE

__all__ = ["TABLE"]
