"""Compare values, `grad`, `jit(vmap(grad))` and `hessian` with JAX's in float64, and print a Markdown table.

python -m benchmarks.agree_with_jax          # every program
python -m benchmarks.agree_with_jax svd fft  # those with these words in their names

Each entry is the largest difference, relative to the largest magnitude where that is above 1. The exit status is 1
if any is above 1e-8.
"""

import argparse
import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

import secant as sc

TOLERANCE = 1e-8
SIZE, LANES = 4, 3
WEIGHTS = np.random.default_rng(1).normal(size=(16, 16))

# Each takes a namespace and a real square matrix, and gives a real scalar.
PROGRAMS: dict[str, Callable[[Any, Any], Any]] = {}


def program(function: Callable[[Any, Any], Any]) -> None:
    PROGRAMS[function.__name__] = function


def also_complex(function: Callable[[Any, Any], Any]) -> None:
    program(function)
    PROGRAMS[f"{function.__name__}, complex"] = lambda xp, x: function(xp, x + 1j * xp.sin(x.T + WEIGHTS[:SIZE, :SIZE]))


def score(xp: Any, *results: Any) -> Any:
    """A scalar that depends on every element in a different way, and not linearly."""
    flat = xp.concat([xp.reshape(result, (-1,)) for result in results])
    weights = WEIGHTS.ravel()[: flat.shape[0]]
    return xp.sum(xp.sin(xp.real(flat) * weights + xp.imag(flat) * weights[::-1]))


def definite(xp: Any, x: Any) -> Any:
    return x @ xp.conj(x.T) + np.eye(SIZE)


@program
def sort(xp: Any, x: Any) -> Any:
    order = xp.argsort(x[0])
    return score(xp, xp.sort(x, axis=0) * x, x[:, order], xp.take_along_axis(x, xp.argsort(-x, axis=1), axis=1))


@program
def index(xp: Any, x: Any) -> Any:
    rows = np.array([3, 0, 0, -2])
    return score(xp, x[rows, ::-1] * x, x[rows[:, None], rows], x[xp.argmax(x[:, 0])], xp.where(x > 0, x, x * x))


@also_complex
def solve_and_inv(xp: Any, x: Any) -> Any:
    return score(xp, xp.linalg.solve(x + 3 * np.eye(SIZE), x[:, :2] ** 2), xp.linalg.inv(definite(xp, x)))


@also_complex
def cholesky_and_solve_triangular(xp: Any, x: Any) -> Any:
    solve = sc.linalg.solve_triangular if xp is sc else jax.scipy.linalg.solve_triangular
    factor = xp.linalg.cholesky(definite(xp, x) + x / 10)
    return score(xp, factor, solve(factor, x[0], lower=True), solve(x + 4 * np.eye(SIZE), x))


@also_complex
def det_and_slogdet(xp: Any, x: Any) -> Any:
    return score(xp, xp.linalg.det(x), *xp.linalg.slogdet(x))


@also_complex
def qr(xp: Any, x: Any) -> Any:
    return score(xp, *xp.linalg.qr(x), *xp.linalg.qr(x[:, :2]))


@also_complex
def eigh(xp: Any, x: Any) -> Any:
    values, vectors = xp.linalg.eigh(x)
    return score(xp, values, (vectors * xp.tanh(values)) @ xp.conj(vectors.T), xp.linalg.eigvalsh(definite(xp, x)))


@also_complex
def svd(xp: Any, x: Any) -> Any:
    parts = [xp.linalg.svd(part, full_matrices=False) for part in (x, x[:2], x[:, :3])]
    return score(xp, xp.linalg.svdvals(x), *((u * xp.tanh(values)) @ vh for u, values, vh in parts))


@also_complex
def eigvals(xp: Any, x: Any) -> Any:
    """JAX has no second derivative of it, and so is given the same number as a polynomial in x."""
    return score(xp, xp.sum(xp.linalg.eigvals(x) ** 3) if xp is sc else xp.linalg.trace(x @ x @ x))


@also_complex
def pinv_and_lstsq(xp: Any, x: Any) -> Any:
    solution, residuals, _, _ = xp.linalg.lstsq(x[:, :2], x[:, 2:])
    return score(xp, xp.linalg.pinv(x[:2]), solution, residuals)


@also_complex
def norms(xp: Any, x: Any) -> Any:
    of_vectors = [xp.linalg.vector_norm(x, axis=0, ord=ord) for ord in (1, 2, 3, -np.inf)]
    return score(xp, *of_vectors, *(xp.linalg.matrix_norm(x, ord=ord) for ord in ("fro", "nuc", 1, -2, np.inf)))


@also_complex
def powers_and_einsum(xp: Any, x: Any) -> Any:
    powers = [xp.linalg.matrix_power(x / 4 + np.eye(SIZE), n) for n in (3, -2)]
    return score(xp, *powers, xp.einsum("ij,kj,kk->i", x, x, x), xp.linalg.cross(x[0, :3], x[1:, 1:]))


@also_complex
def fft(xp: Any, x: Any) -> Any:
    return score(xp, xp.fft.fftshift(xp.fft.fft2(x)), xp.fft.ifft(x, n=5, axis=0), xp.fft.hfft(x, norm="ortho"))


@program
def rfft(xp: Any, x: Any) -> Any:
    convolved = xp.fft.irfft(xp.fft.rfft(x, n=7) * xp.fft.rfft(x[0], n=7), n=7)
    return score(xp, convolved, xp.fft.irfftn(xp.fft.rfftn(x, norm="ortho") ** 2), xp.fft.ihfft(x))


@program
def all_at_once(xp: Any, x: Any) -> Any:
    spectrum = xp.abs(xp.fft.fft(xp.sort(x, axis=1) + x, axis=0, n=5, norm="ortho")[np.array([0, 1, 2, 1])])
    q, _ = xp.linalg.qr(xp.linalg.solve(xp.linalg.cholesky(definite(xp, spectrum)), x))
    return score(xp, xp.linalg.svdvals(q[xp.argsort(x[0])] + x))


# Each takes the library, the function and a stack of matrices.
TRANSFORMS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "value": lambda library, f, xs: f(xs[0]),
    "grad": lambda library, f, xs: library.grad(f)(xs[0]),
    "jit(vmap(grad))": lambda library, f, xs: library.jit(library.vmap(library.grad(f)))(xs),
    "hessian": lambda library, f, xs: library.hessian(f)(xs[0]),
}


def difference(function: Callable[[Any, Any], Any], transform: Callable[[Any, Any, Any], Any]) -> float:
    xs = np.random.default_rng(0).normal(size=(LANES, SIZE, SIZE))
    ours = np.asarray(transform(sc, functools.partial(function, sc), sc.asarray(xs)))
    theirs = np.asarray(jax.jit(functools.partial(transform, jax, functools.partial(function, jnp)))(xs))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max(initial=1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words or [""]
    names = [name for name in PROGRAMS if any(word in name for word in words)]
    if not names:
        parser.error(f"no program has such a name. They are: {'; '.join(PROGRAMS)}")
    jax.config.update("jax_enable_x64", True)
    print(f"| Program | {' | '.join(TRANSFORMS)} |\n|---{'|---' * len(TRANSFORMS)}|")
    found = []
    for name in names:
        row = [difference(PROGRAMS[name], transform) for transform in TRANSFORMS.values()]
        print(f"| {name.replace('_and_', ' and ')} | {' | '.join(f'{entry:.0e}' for entry in row)} |", flush=True)
        found += row
    print(f"\nThe largest difference from JAX {jax.__version__} is {np.max(found):.1e}.")
    return 0 if np.max(found) <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
