"""A new elementwise op in three lines. It converts its arguments, fuses, and works under every transform."""

import secant as sc

softsign = sc.extend.elementwise(
    "my_softsign",
    lambda x: x / (1 + abs(x)),
    lambda x, y: (1 - abs(y)) ** 2,  # the derivative, from the operand and the result
)

x = sc.asarray([-3.0, 0.0, 1.0])
print("values:          ", softsign([-3, 0, 1]))
print("slopes:          ", sc.vmap(sc.grad(softsign))(x))
print("curvature at 1:  ", sc.grad(sc.grad(softsign))(1.0))

fused = sc.jit(lambda x: sc.exp(softsign(2 * x)))
with sc.profile() as profile:
    fused(x)
print("its only kernel: ", *(kernel.name for kernel in profile.kernels))
