import ml_dtypes
import numpy as np
import pytest

import secant as sc
from secant.quantization.experts import expert_matmul
from secant.tensor import wrap

RNG = np.random.default_rng(0)
X, STACK = (RNG.standard_normal(shape).astype(np.float32) for shape in ((5, 24), (3, 20, 24)))
EXPERTS = np.array([2, 0, 2, 2, 0])


def by_experts(x, stack, experts=EXPERTS):
    return wrap(expert_matmul(*(sc.asarray(a).value for a in (x, experts, stack)), scheme=None, transposed=True))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_each_row_meets_its_own_expert(dtype):
    chosen = STACK.astype(dtype).astype(np.float64)[EXPERTS]
    np.testing.assert_allclose(by_experts(X, STACK.astype(dtype)), np.einsum("rk,rnk->rn", X, chosen), atol=1e-5)
    for_x = sc.grad(lambda x: by_experts(x, STACK.astype(dtype)).sum())(sc.asarray(X))
    np.testing.assert_allclose(for_x, chosen.sum(1), atol=1e-5)


def test_only_the_chosen_experts_have_a_gradient():
    expected = np.zeros_like(STACK)
    np.add.at(expected, EXPERTS, X[:, None])
    np.testing.assert_allclose(sc.grad(lambda w: by_experts(X, w).sum())(sc.asarray(STACK)), expected, atol=1e-5)


def test_the_gradients_hold_however_uneven_the_loads_are():
    gradients = sc.jit(sc.grad(lambda x, w, experts, ct: (by_experts(x, w, experts) * ct).sum(), argnums=(0, 1)))
    for loads in [(4, 4, 5), (31, 0, 0), (1, 1, 20), (0, 2, 0), (0, 0, 1), (9, 17, 1)]:
        experts = RNG.permutation(np.repeat(range(3), loads))
        x, ct = (RNG.standard_normal((len(experts), width)).astype(np.float32) for width in (24, 20))
        for_x, for_stack = gradients(x, STACK, experts, ct)
        np.testing.assert_allclose(for_x, np.einsum("rn,rnk->rk", ct, STACK[experts]), atol=2e-5)
        np.testing.assert_allclose(for_stack, np.einsum("re,rn,rk->enk", np.eye(3)[experts], ct, x), atol=2e-5)


def test_a_number_outside_the_stack_is_clamped():
    np.testing.assert_array_equal(by_experts(X, STACK, np.array([9, -4, 3, 2, -1])), by_experts(X, STACK))
