"""Keras's layers, as functions of secant's public ops. Importing a file registers its layers.

A layer's positional parameters are its inputs and then its weights, and its keyword parameters its configuration.
"""

from secant.interop.formats.keras.ops import (  # noqa: F401
    activations,
    applications,
    attention,
    core,
    images,
    lookups,
    masks,
    noise,
    norms,
    operations,
    preprocessing,
    recurrent,
)
from secant.interop.formats.keras.ops.common import TABLE as TABLE
