"""A composite: a named op made of others, to which a kernel for one device is a pure addition."""

import numpy as np

import secant as sc


def decomposition(x, *, axis):
    return x * sc.rsqrt(sc.sum(x * x, axis=axis, keepdims=True))


def numpy_kernel(x, *, axis):
    print("  (the NumPy kernel runs)")
    return x / np.linalg.norm(x, axis=axis, keepdims=True)


unit = sc.extend.composite("unit", decomposition)
x = sc.asarray([0.0, -2.0])
print(sc.trace(lambda x: unit(x, axis=0), x))
print("decomposed:   ", unit(x, axis=0))

sc.extend.kernel(unit, numpy_kernel, device="cpu")
print("with a kernel:", unit(x, axis=0))
print(sc.extend.registered().ops["unit"])
