"""TensorFlow's ops, as functions of secant's public ops. Importing a file registers its ops."""

from secant.interop.tensorflow.ops.common import TABLE as TABLE
