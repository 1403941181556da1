"""Rotary embedding against the multiplication of complex numbers that it is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import secant as sc
from tests.interop.formats.onnx.export.running import Exported, normal


def rotate(x, angles, interleaved):
    return sc.nn.rotary_embedding(x, sc.cos(angles), sc.sin(angles), interleaved=interleaved)


def as_complex(x, angles, interleaved):
    pairs, y = angles.shape[-1], x.copy()
    real, imag = (
        (np.s_[0 : 2 * pairs : 2], np.s_[1 : 2 * pairs : 2])
        if interleaved
        else (np.s_[:pairs], np.s_[pairs : 2 * pairs])
    )
    z = (x[..., real] + 1j * x[..., imag]) * np.exp(1j * angles)
    y[..., real], y[..., imag] = z.real, z.imag
    return y


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("pairs", [2, 4])
def test_pairs_are_rotated_and_the_gradient_rotates_back(pairs, interleaved, device):
    compiled = sc.jit(sc.vmap(lambda x, angles: rotate(x, angles, interleaved), in_axes=(0, None)))
    for length in (3, 5, 6):
        x, angles = normal(2, 3, length, 8), normal(length, pairs)
        given = sc.asarray(x, device=device), sc.asarray(angles, device=device)
        assert_allclose(compiled(*given), as_complex(x, angles, interleaved), atol=1e-5)
    assert compiled.trace_count == 2
    slope = sc.grad(lambda y: (rotate(y, given[1], interleaved) * given[0]).sum())(given[0])
    assert_allclose(slope, as_complex(x, -angles, interleaved), atol=1e-5)


def test_float16_is_rounded_once():
    x, angles = normal(50, 8, dtype=np.float16), normal(50, 4)
    found = rotate(x, angles, False)
    assert found.dtype == sc.float16
    assert_allclose(found, as_complex(x.astype(np.float64), angles, False), rtol=2**-11, atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 5), (2, 4), (2, 3, 4), ()])
def test_angles_that_do_not_fit_are_named(shape):
    with pytest.raises(sc.ShapeError, match=r"rotary_embedding: cos .* one angle for each pair"):
        rotate(sc.ones((3, 8)), sc.ones(shape), False)


def test_it_exports(tmp_path):
    specs = sc.Spec((2, "length", 8)), sc.Spec(("length", 3))
    Exported(lambda *xs: rotate(*xs, True), tmp_path / "rotary.onnx", *specs).check(normal(2, 5, 8), normal(5, 3))
