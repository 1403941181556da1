"""A primitive from a NumPy function, with the rules that carry it through grad and vmap."""

import numpy as np

import secant as sc


def differences_type(x):
    return sc.extend.ArrayType((*x.shape[:-1], x.shape[-1] - 1), x.dtype)


def spread(cotangent, x):
    """The transpose: each difference pulls on the two elements that it came from."""
    zero = sc.zeros_like(cotangent[..., :1])
    return sc.concat([zero, cotangent], axis=-1) - sc.concat([cotangent, zero], axis=-1)


differences = sc.extend.primitive("differences", differences_type, np.diff)
sc.extend.gradient(differences, lambda dx, x, y: differences(dx))  # it is linear, so it is its own derivative
sc.extend.transpose(differences, spread)
sc.extend.batching(differences, differences)  # it takes any number of leading axes already


def roughness(signal):
    return sc.sum(differences(signal) ** 2)


signals = sc.asarray([[0.0, 1.0, 3.0], [2.0, 2.0, 2.0]])
print("roughness:", sc.vmap(roughness)(signals).tolist())
print("gradients:", sc.jit(sc.vmap(sc.grad(roughness)))(signals).tolist())
print("hessian:  ", sc.hessian(roughness)(signals[0]).tolist())
