"""The primitives, one file a family, each with its type rule, its derivative and its transpose side by side."""

from secant.primitives import batching, convolution, dynamic_slices, elementwise, indexing, matmul, movement, reductions

__all__ = ["batching", "convolution", "dynamic_slices", "elementwise", "indexing", "matmul", "movement", "reductions"]
