"""A whole back end: a device that counts its ops, and has one kernel of its own."""

import collections

import numpy as np

import secant as sc

counts = collections.Counter()


class Counting(sc.extend.NumpyBackend):
    def execute(self, primitive, operands, params, device):
        counts[primitive.name] += 1
        return super().execute(primitive, operands, params, device)


sc.extend.backend("counting", Counting)
sc.extend.kernel("matmul", lambda x, y: np.einsum("...ij,...jk->...ik", x, y), device="counting")

weights = sc.asarray([[1.0, 2.0], [3.0, 4.0]], device="counting")
print(sc.jit(sc.grad(lambda w: sc.sum(w @ w)))(weights))
print("matmuls:", counts["matmul"])
