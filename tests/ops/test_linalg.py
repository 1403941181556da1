"""Linear algebra where the table of samples cannot go: singular, degenerate and bad matrices."""

import functools
import itertools

import numpy as np
import pytest
import scipy.linalg

import secant as sc
from secant import linalg
from tests.ops.checks import assert_close

rng = np.random.default_rng(0)

NEED_FINITE = {
    name: getattr(linalg, name)
    for name in ("cholesky", "eig", "eigh", "eigvals", "eigvalsh", "inv", "matrix_rank", "pinv", "qr", "svd", "svdvals")
} | {name: lambda x, name=name: getattr(linalg, name)(x, x) for name in ("lstsq", "solve", "solve_triangular")}


@pytest.mark.parametrize("name", NEED_FINITE)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_is_refused(name, bad):
    x = np.eye(3)
    x[0, 0] = bad
    with pytest.raises(np.linalg.LinAlgError, match=f"linalg.{name}: .*NaN or infinity") as caught:
        NEED_FINITE[name](x)
    assert isinstance(caught.value, sc.SecantError)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (linalg.inv, "linalg.inv: .*singular"),
        (lambda x: linalg.solve(x, x), "linalg.solve: .*singular"),
        (lambda x: linalg.solve_triangular(x - 1, x), "singular"),
        (linalg.cholesky, "linalg.cholesky: .*not positive definite"),
    ],
)
def test_a_singular_matrix_is_refused(tensor, run, function, message):
    with pytest.raises(linalg.LinAlgError, match=message):
        run(function, tensor(np.ones((2, 2))))


def test_determinants_and_right_sides_follow_ieee():
    assert [float(part) for part in linalg.slogdet(np.ones((2, 2)))] == [0, -np.inf]
    assert np.isnan(linalg.det([[np.nan, 1], [1, 1]]))
    assert np.isnan(sc.grad(linalg.det)(sc.asarray([[np.inf, 1], [1, np.nan]]))).all()
    assert np.isnan(linalg.solve([[2.0]], [np.nan])).all()


def leibniz(x):
    """The determinant as a polynomial."""
    size = x.shape[0]
    orders = np.array(list(itertools.permutations(range(size))))
    signs = np.linalg.det(np.eye(size)[orders]).round()
    return sc.sum(signs * sc.prod(x[np.arange(size), orders], axis=1))


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize(("size", "rank"), [(4, 4), (4, 3), (4, 2), (4, 1), (4, 0), (2, 1), (2, 0), (1, 0)])
def test_det_has_every_derivative_at_every_rank(size, rank, dtype):
    def draw(*shape):
        real, imaginary = rng.integers(-3, 4, (2, *shape))
        return sc.asarray((real + 1j * imaginary if dtype == np.complex128 else real), dtype=dtype, device="reference")

    def along(function, direction):
        return lambda x: sc.jvp(function, (x,), (direction,))[1]

    x, functions = draw(size, rank) @ draw(rank, size), [linalg.det, leibniz]
    for _ in range(4):
        actual, expected = (sc.vjp(function, x)[1](sc.ones_like(x[0, 0]))[0] for function in functions)
        assert_close(actual, expected, 1e-11)
        direction = draw(size, size)
        functions = [along(function, direction) for function in functions]


def test_the_gradient_of_det_keeps_small_cofactors():
    np.testing.assert_allclose(sc.grad(linalg.det)(np.diag([1e12, 1e-12])), np.diag([1e-12, 1e12]), rtol=1e-13)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: linalg.eigvalsh(x).sum(), 1),
        (lambda x: linalg.eigh(x).eigenvalues.sum(), 1),
        (lambda x: linalg.eig(x).eigenvalues.real.sum(), 1),
        (lambda x: linalg.svd(x).S.sum(), 1),
        (lambda x: linalg.matrix_norm(x, ord="nuc"), 1),
        (lambda x: linalg.trace(linalg.pinv(x)), -1),
    ],
)
def test_repeated_values_have_a_gradient(function, expected):
    assert_close(sc.grad(function)(sc.asarray(np.eye(3), device="reference")), expected * np.eye(3), 1e-14)


def test_pinv_has_a_derivative_among_matrices_of_low_rank():
    left, right, direction = rng.normal(size=(5, 2)), rng.normal(size=(2, 4)), rng.normal(size=(5, 2))
    ahead, behind = (np.linalg.pinv((left + step * direction) @ right) for step in (1e-6, -1e-6))
    _, slope = sc.jvp(lambda x: linalg.pinv(x @ right), (sc.asarray(left, device="reference"),), (direction,))
    assert_close(slope, (ahead - behind) / 2e-6, 1e-7)


@pytest.mark.parametrize("ord", [1, 2, 3, sc.inf])
def test_the_gradient_of_a_norm_at_zero_is_zero(ord):
    assert sc.grad(functools.partial(linalg.vector_norm, ord=ord))(sc.zeros(2)).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("function", "advice"),
    [(lambda x: linalg.svd(x).U, "full_matrices=False"), (lambda x: linalg.qr(x, mode="complete").Q, '"reduced"')],
)
def test_arbitrary_columns_have_no_derivative(function, advice):
    x = sc.asarray(rng.normal(size=(3, 2)))
    assert function(x).shape == (3, 3)
    with pytest.raises(sc.UnsupportedError, match=advice):
        sc.grad(lambda x: function(x).sum())(x)


@pytest.mark.parametrize("lower", [False, True])
def test_a_large_triangular_system(lower):
    a, b = rng.normal(size=(131, 131)) + 20 * np.eye(131), rng.normal(size=(131, 3))
    expected = scipy.linalg.solve_triangular(a, b, lower=lower)
    a[(0, -1) if lower else (-1, 0)] = np.nan  # it is never read
    assert_close(linalg.solve_triangular(a, b, lower=lower), expected, 1e-14)


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
@pytest.mark.parametrize("shapes", [[(3, 3), (2, 3, 1)], [(2, 3, 3), (3, 4)], [(2, 1, 3, 3), (5, 3, 2)]])
def test_vmap_of_solve_keeps_the_mapped_axis_apart_from_the_stack(in_axes, shapes):
    arrays = [rng.normal(size=shape if axis is None else (2, *shape)) for axis, shape in zip(in_axes, shapes)]
    lanes = [[x if axis is None else x[lane] for axis, x in zip(in_axes, arrays)] for lane in range(2)]
    assert_close(sc.vmap(linalg.solve, in_axes)(*arrays), [np.linalg.solve(*lane) for lane in lanes], 1e-12)


def test_the_hessian_of_det_at_singular_matrices(tensor, run):
    stack = tensor([[[1.0, 2.0], [2.0, 4.0]], [[0.0, 0.0], [0.0, 0.0]]])
    hessians = run(sc.vmap(sc.hessian(linalg.det)), stack)
    assert_close(hessians.reshape(2, 4, 4), [np.fliplr(np.diag([1, -1, -1, 1]))] * 2, 1e-6)


def test_each_matrix_can_have_its_own_tolerance():
    x = np.broadcast_to(np.diag([1, 0.1, 0.01]), (3, 3, 3))
    assert linalg.matrix_rank(x, rtol=[0.5, 0.05, 0.005]).tolist() == [1, 2, 3]
    assert_close(linalg.trace(linalg.pinv(x, rtol=[0.5, 0.05, 0.005])), [1, 11, 111], 1e-14)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.inv(sc.ones((2, 3))), sc.ShapeError, "square"),
        (lambda: linalg.svd(sc.ones(3)), sc.ShapeError, "must be a matrix"),
        (lambda: linalg.svd(sc.ones((2**40, 0))), sc.OutOfMemoryError, "too large"),
        (lambda: linalg.solve(sc.ones((5, 2, 2)), sc.ones((5, 2))), sc.ShapeError, r"x2\[..., None\]"),
        (lambda: linalg.solve(sc.ones((2, 2)), 1), sc.ShapeError, "as many rows"),
        (lambda: linalg.solve(sc.ones((5, 2, 2)), sc.ones((4, 2, 2))), sc.ShapeError, "broadcast"),
        (lambda: linalg.qr(sc.ones((2, 2)), mode="raw"), sc.ArgumentError, "mode"),
        (lambda: linalg.eigh(sc.ones((2, 2)), UPLO="X"), sc.ArgumentError, "UPLO"),
        (lambda: linalg.pinv(sc.ones((2, 2)), rtol=[1, 2]), sc.ShapeError, "rtol"),
        (lambda: linalg.matrix_power(sc.ones((2, 2)), 0.5), sc.DTypeError, "n must be an integer"),
        (lambda: linalg.matrix_norm(sc.ones((2, 2)), ord=3), sc.ArgumentError, "ord"),
        (lambda: linalg.norm(sc.ones(2), "fro"), sc.ArgumentError, "ord"),
        (lambda: linalg.norm(sc.ones((2, 2, 2)), 1), sc.ShapeError, "one or two axes"),
        (lambda: linalg.cross(sc.ones(3), sc.ones(1)), sc.ShapeError, "x2 must have 3"),
        (lambda: linalg.outer(sc.ones((2, 2)), sc.ones(2)), sc.ShapeError, "vectors"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
