"""Ops that were applied to a model's tensors outside any layer: "ops.X" in Keras 3, and "tf.x" in Keras 2.

Each function has the parameters of the op that it stands for, since a file gives them by position or by name. Where
Keras's back ends differ, it follows TensorFlow, the default one.
"""

from secant.interop.formats.keras.ops.operations import (  # noqa: F401
    arrays,
    basic,
    images,
    matrices,
    networks,
    signals,
    tensorflow_calls,
)
