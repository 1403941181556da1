"""A line written for NumPy or SciPy gives their result."""

import numpy as np
import pytest
import scipy.linalg

import secant as sc

X = np.array([[0.1, np.nan, 0.7], [4.0, 5.0, -6.0]])
LINES = [
    "xp.delete(x, xp.where(x[1] > 0), axis=1)",
    "xp.delete(x, xp.argwhere(x[1] > 0), axis=1)",
    "xp.digitize(x, [0, 0.1, 0.7])",
    "xp.digitize(x, (0.7, 0.1), right=True)",
    "xp.nansum(x, 1, where=x != 5, initial=1)",
    "xp.nanmean(x, 1, where=x != 5)",
    "xp.nanvar(x, where=x != 5, ddof=1)",
    "xp.nanstd(x, 1, where=x != 5)",
    "xp.nanmax(x[:1], 0, initial=0.5)",
    "xp.nanmin(x, 0, where=x > 0.5, initial=9)",
]


@pytest.mark.parametrize("line", LINES)
def test_a_line_gives_what_it_gives_in_numpy(line):
    np.testing.assert_allclose(eval(line, {"xp": sc, "x": sc.asarray(X)}), eval(line, {"xp": np, "x": X}), rtol=1e-12)


@pytest.mark.parametrize("lower", [False, True])
def test_cho_factor_reads_one_triangle(lower):
    a, b = np.array([[4.0, 1.0], [2.0, 3.0]]), np.array([1.0, 2.0])
    expected = scipy.linalg.cho_solve(scipy.linalg.cho_factor(a, lower), b)
    np.testing.assert_allclose(sc.linalg.cho_solve(sc.linalg.cho_factor(a, lower), b), expected, rtol=1e-12)
