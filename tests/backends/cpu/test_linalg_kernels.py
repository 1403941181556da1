"""Factorisations and linear systems against LAPACK, on both sides of each kernel's limits."""

import numpy as np
import pytest

import secant as sc
from secant.transforms.jit import Jitted
from tests.backends.cpu.comparing import assert_same_bits, on_any_threads, results_on
from tests.backends.cpu.guard_pages import guard_programs
from tests.ops.checks import assert_close, assert_exact

la = sc.linalg


def system(stack, size, columns, dtype=np.float64):
    """A matrix that needs pivoting, a positive definite one that is not quite symmetric, and right sides."""
    rng = np.random.default_rng(size)
    a = np.linalg.qr(rng.standard_normal((*stack, size, size))).Q * rng.uniform(0.7, 1.4, size)
    positive = a @ a.mT + rng.standard_normal(a.shape) / (100 * size)
    return [x.astype(dtype) for x in (a, positive, rng.standard_normal((*stack, size, columns)))]


def everything(a, positive, b):
    triangles = [la.solve_triangular(x, b, lower=lower) for x in (positive, positive.mT) for lower in (False, True)]
    return la.solve(a, b), la.inv(a), la.det(a), la.slogdet(a), la.cholesky(positive), la.qr(a), la.qr(b), triangles


def assert_as_lapack(found, arrays, tolerance):
    for ours, theirs in zip(found, results_on("reference", everything, *arrays), strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, tolerance)


@pytest.mark.parametrize(
    ("stack", "size", "columns"),
    [((), 1, 1), ((3, 7), 4, 3), ((9,), 16, 16), ((2,), 5, 70), ((), 17, 1), ((17,), 49, 25), ((), 301, 9)],
)
def test_float64_on_any_number_of_threads(stack, size, columns):
    arrays = system(stack, size, columns)
    assert_as_lapack(on_any_threads(everything, *arrays), arrays, 1e-12)


@pytest.mark.parametrize("size", [7, 53])
def test_float32_is_rounded_once_and_stays_inside_its_memory(every_instruction_set, monkeypatch, size):
    guard_programs(monkeypatch)
    arrays = system((3,), size, 11, np.float32)
    assert_as_lapack(results_on("cpu", sc.jit(everything), *arrays), arrays, 2**-23)


def test_dynamic_sizes_give_the_bits_of_fixed_ones():
    function = Jitted(everything, dynamic_dims=lambda shapes: [["m", "n", "n"], ["m", "n", "n"], ["m", "n", "k"]])
    for count, size, columns in [(2, 9, 3), (3, 61, 30), (20, 16, 2), (2, 17, 4)]:
        arrays = system((count,), size, columns)
        assert_same_bits(results_on("cpu", function, *arrays), results_on("cpu", everything, *arrays))
    assert function.trace_count == 1


@pytest.mark.parametrize("size", [3, 80])
def test_a_bad_matrix_anywhere_in_a_stack_raises(size):
    stack = np.tile(np.eye(size), (11, 1, 1))
    stack[9, -1, -1] = 0
    for function, complaint in [(la.inv, "singular"), (la.cholesky, "not positive definite")]:
        with pytest.raises(sc.LinAlgError, match=complaint):
            function(stack)
    with pytest.raises(sc.LinAlgError, match="singular"):
        la.solve_triangular(stack, stack)
    assert_exact(la.det(stack), np.arange(11) != 9)
    stack[10, 0, -1] = np.nan
    for function in (la.inv, la.cholesky, la.qr, lambda x: la.solve_triangular(x, x)):
        with pytest.raises(sc.LinAlgError, match="NaN or infinity"):
            function(stack)
    assert np.isnan(np.asarray(la.det(stack))).tolist() == [False] * 10 + [True]
    assert_exact(la.solve_triangular(stack[10], np.ones(size), lower=True), np.ones(size))


@pytest.mark.parametrize("size", [4, 40])
def test_extreme_scales(size):
    diagonal = np.repeat([1e200, 1e-200], size // 2)
    assert_close(la.det(np.diag(diagonal)), 1.0, 1e-11)
    a, *_ = system((), size, 1)
    for scale in (1e-300, 1e300):
        q, r = la.qr(a * scale)
        assert_close(q, np.linalg.qr(a).Q, 1e-13)
        assert_close(r / scale, np.linalg.qr(a).R, 1e-13)


@pytest.mark.parametrize("shape", [(70, 5), (5, 70), (50, 26), (24, 48)])
@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_qr_of_oblong_matrices_with_a_column_of_zeros(shape, mode):
    x = np.random.default_rng(0).standard_normal(shape)
    x[:, 2] = 0
    for ours, theirs in zip(la.qr(x, mode), np.linalg.qr(x, mode)):
        assert_close(ours, theirs, 1e-13)


def spectra(square, oblong):
    return la.eigvalsh(square), la.svdvals(square), la.svdvals(oblong), la.svdvals(oblong.mT)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("stack", "size", "rows"), [((), 1, 3), ((70,), 3, 2), ((2,), 8, 9), ((3,), 37, 150), ((), 130, 201)]
)
def test_eigenvalues_and_singular_values(monkeypatch, stack, size, rows, dtype):
    guard_programs(monkeypatch)
    rng = np.random.default_rng(size)
    arrays = [rng.standard_normal((*stack, height, size)).astype(dtype) for height in (size, rows)]
    exact = results_on("reference", spectra, *(x.astype(np.float64) for x in arrays))
    for ours, theirs in zip(on_any_threads(sc.jit(spectra), *arrays), exact, strict=True):
        assert ours.dtype == dtype
        np.testing.assert_allclose(ours, theirs, rtol=0.6 * np.finfo(dtype).eps, atol=5e-15 * theirs.max())


@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e300])
def test_spectra_that_repeat_or_vanish_at_any_scale(scale):
    exact = np.array([-3, -3, 0, 0, 0, 1e-9, 2, 2, 2])
    q = np.linalg.qr(np.random.default_rng(0).standard_normal((9, 9))).Q
    x = q * exact @ q.T * scale
    np.testing.assert_allclose(np.asarray(la.eigvalsh(x)) / scale, exact, atol=1e-14, rtol=0)
    np.testing.assert_allclose(np.asarray(la.svdvals(x)) / scale, np.sort(abs(exact))[::-1], atol=1e-14, rtol=0)


def test_the_spectra_of_diagonal_matrices_are_exact():
    diagonals = np.array([[0.1, -7.3, 0, 1e-200, 0.1, 3], [0] * 6, [5e-324, 0, 0, 1e-310, 0, 0]])
    x = diagonals[..., None] * np.eye(6)
    assert_exact(la.eigvalsh(x), np.sort(diagonals))
    assert_exact(la.svdvals(x), np.sort(abs(diagonals))[:, ::-1])


def decompositions(x):
    u, values, vh = la.svd(x, full_matrices=False)
    signs = sc.sign(vh[..., :1])  # which are arbitrary
    return u * signs.mT, values, vh * signs, la.pinv(x), la.svdvals(x)


@pytest.mark.parametrize("shape", [(2, 150, 17), (2, 17, 150)])
def test_singular_vectors_of_oblong_matrices_and_their_bits_at_dynamic_sizes(shape):
    x = np.random.default_rng(0).standard_normal(shape)
    found = results_on("cpu", decompositions, x)
    for ours, theirs in zip(found, results_on("reference", decompositions, x), strict=True):
        assert_close(ours, theirs, 1e-12)
    dynamic = Jitted(lambda x: (la.pinv(x), la.svdvals(x)), dynamic_dims=lambda shapes: [["k", "m", "n"]])
    assert_same_bits(results_on("cpu", dynamic, x), found[-2:])


def test_least_squares_with_a_repeated_column():
    a, b = np.split(np.random.default_rng(0).standard_normal((300, 12)), [11], axis=1)
    a[:, 3] = a[:, 7]
    found = la.lstsq(a, b)
    assert_close(found.solution, np.linalg.lstsq(a, b)[0], 1e-13)
    assert found.rank == 10


def test_least_squares_lets_a_bad_side_through_and_keeps_its_bits_at_dynamic_sizes():
    a, b = np.split(np.random.default_rng(0).standard_normal((2, 300, 12)), [9], axis=2)
    b[1, 7, 2] = np.nan
    dynamic = Jitted(lambda a, b: la.lstsq(a, b).solution, dynamic_dims=lambda shapes: [list("kmn"), list("kmp")])
    solution = results_on("cpu", la.lstsq, a, b)[0]
    np.testing.assert_allclose(solution, np.linalg.pinv(a) @ b, atol=1e-14, rtol=0)
    assert_same_bits(results_on("cpu", dynamic, a, b), [solution])
