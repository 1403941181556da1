"""The samples of einsum, `sc.fft` and `sc.linalg`."""

import math
import operator

import numpy as np
import scipy.linalg

import secant as sc
from tests.ops.sample import ANY, NUMERIC, PLAIN, Argument, sample

BOTH = (sc.float32, sc.complex64)
ALSO_NARROW = (*BOTH, sc.bfloat16)


def dotted(op, *arguments, before=None, after=None, oracle=None, options=(), **settings):
    """A sample of an op in a namespace. `before` conditions the first argument, and `after` picks from the result."""

    def call(xp, x, *rest):
        function = oracle if oracle and xp is not sc else operator.attrgetter(op)(xp)
        result = function(before(xp, x) if before else x, *rest, **dict(options))
        return after(xp, *result) if after else result

    return sample(op, *arguments, call=call, **settings)


def einsum(subscripts, *arguments, **settings):
    return sample("einsum", *arguments, call=lambda xp, *operands: xp.einsum(subscripts, *operands), **settings)


def fft(name, shape, dtypes=PLAIN, traces=1, **options):
    return dotted(f"fft.{name}", shape, options=options, dtypes=dtypes, traces=traces)


def linalg(name, *shapes, before=None, after=None, oracle=None, dtypes=BOTH, traces=1, **options):
    settings = {"before": before, "after": after, "oracle": oracle, "dtypes": dtypes, "traces": traces}
    return dotted(f"linalg.{name}", *shapes, options=options, **settings)


def rank(x, rtol):
    """Older versions of NumPy refuse an empty matrix."""
    return np.linalg.matrix_rank(x, rtol=rtol) if x.size else np.zeros(x.shape[:-2], np.int64)


def frequencies(name):
    def call(xp, x):
        return getattr(xp.fft, name)(x.shape[0], d=0.3, device=x.device)

    return sample(f"fft.{name}", "d", call=call, differentiable=False)


def separated(xp, x):
    """A matrix whose diagonal dominates, and whose eigenvalues and singular values lie well apart."""
    rows, columns = x.shape[-2:]
    steps = xp.arange(columns, dtype=xp.float32, device=x.device) + 1
    return x / 16 + xp.astype(xp.eye(rows, columns, dtype=xp.float32, device=x.device) * steps, x.dtype)


def hermitian(xp, x):
    return separated(xp, x + xp.conj(x.mT))


def without_phase(xp, values, vectors):
    return values, vectors * xp.conj(vectors[..., :1, :] + vectors[..., -1:, :])


def without_phases(xp, u, values, vh):
    return values, u[..., :, :, None] * vh[..., None, :, :]


def always_complex(function):
    return lambda x: [part + 0j for part in function(x)] if function is np.linalg.eig else function(x) + 0j


def triangular(a, b, lower=False, unit_diagonal=False):
    if not a.size or not b.size:
        return np.linalg.solve(a, b)
    return scipy.linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit_diagonal)


def least_squares(a, b):
    solution, _, rank, values = np.linalg.lstsq(a, b)
    return solution, np.sum(np.abs(a @ solution - b) ** 2, axis=0), np.int64(rank), values


EINSUM = [
    einsum("ij,jk", "ab", "bc", dtypes=ANY),
    einsum("bhqd,bhkd->bhkq", "abcd", "abkd"),
    einsum("...ij,...j->...i", "a1cd", "bd"),
    einsum("ij,ij->i", "ab", "ab", dtypes=BOTH),
    einsum("ij,ij->ji", "a1", "ab"),
    einsum("iji->j", "aba", dtypes=(sc.float32, sc.int32)),
    einsum("iii,j,", "bbb", "a", ""),
    einsum("ij,jk,kl->il", "aw", "wh", "h2", traces=2),  # the other sizes are best contracted in another order
]

FOURIER = [
    fft("fft", "ab", BOTH),
    fft("fft", "bc", n=6, axis=0, norm="ortho"),
    fft("ifft", "ab", BOTH, norm="forward"),
    fft("rfft", "ad"),
    fft("rfft", "ba", n=5, axis=0, norm="forward"),
    fft("irfft", "ab", BOTH),
    fft("irfft", "ca", BOTH, n=5, axis=0, norm="ortho"),
    fft("hfft", "ab", BOTH),
    fft("ihfft", "ad"),
    fft("fftn", "bcd", s=(4, 3), axes=(2, 0)),
    fft("ifftn", "bc"),
    fft("rfftn", "dbc", axes=(2, 0)),
    fft("irfftn", "bc", BOTH, s=(2, 7), axes=(0, 1)),
    *[fft(name, "acd") for name in ("fft2", "ifft2", "rfft2", "irfft2")],
    fft("fftshift", "bc"),
    fft("ifftshift", "ab", axes=1),
    frequencies("fftfreq"),
    frequencies("rfftfreq"),
]

FACTORISATIONS = [
    linalg("cholesky", "abb", before=hermitian),
    linalg("cholesky", "cc", before=hermitian, upper=True),
    linalg("qr", "adb", before=separated),
    linalg("qr", "bd", before=separated, mode="complete"),
    linalg("eigh", "abb", before=hermitian, after=without_phase),
    linalg("eigh", "cc", before=separated, after=without_phase, UPLO="U", dtypes=PLAIN),
    linalg("eigvalsh", "abb", before=hermitian),
    linalg("eig", "a33", oracle=always_complex(np.linalg.eig)),
    linalg("eigvals", "abb", oracle=always_complex(np.linalg.eigvals)),
    linalg("svd", "adb", before=separated, after=without_phases, full_matrices=False),
    linalg("svd", "bd", before=separated, after=without_phases, full_matrices=False),
    linalg("svd", "cc", before=separated, after=without_phases),
    linalg("svdvals", "abd", dtypes=ALSO_NARROW),
]

SYSTEMS = [
    linalg("solve", "a1bb", "cbk", before=separated),
    linalg("solve", "bb", "abc", before=separated, dtypes=PLAIN),
    linalg("solve", "abb", "b", before=separated, dtypes=PLAIN),
    linalg("solve_triangular", "bb", "ba", before=separated, oracle=triangular),
    linalg("solve_triangular", "cc", "c", before=separated, oracle=triangular, lower=True, unit_diagonal=True),
    linalg("lstsq", "db", "da", before=separated, oracle=least_squares),
    linalg("inv", "abb", before=separated),
    linalg("pinv", "adb", before=separated),
    linalg("pinv", "bd", before=separated, rtol=1e-3),
    linalg("matrix_rank", "abd", oracle=rank, rtol=0.5),
    linalg("det", "abb", dtypes=ALSO_NARROW),
    linalg("slogdet", "abb", before=separated),
    linalg("matrix_power", Argument("abb", -1, 1), n=5, dtypes=NUMERIC),
    linalg("matrix_power", "bb", before=separated, n=-2, dtypes=PLAIN),
    linalg("matrix_power", "abb", n=0, dtypes=PLAIN),
]

NORMS_AND_PRODUCTS = [
    linalg("vector_norm", "abc", axis=(2, 0), dtypes=ALSO_NARROW),
    *[linalg("vector_norm", "ac", axis=1, ord=ord, dtypes=PLAIN) for ord in (0, 1, 3, -1.5, math.inf, -math.inf)],
    *[linalg("matrix_norm", "acd", ord=ord, dtypes=PLAIN) for ord in ("fro", -1, math.inf)],
    *[linalg("matrix_norm", "abd", ord=ord, keepdims=True, dtypes=PLAIN) for ord in ("nuc", -2)],
    linalg("norm", "abc"),
    linalg("norm", "daw", ord=1, axis=(2, 0), dtypes=PLAIN),
    linalg("norm", "da2", ord=2, axis=(2, 0), dtypes=PLAIN),
    linalg("diagonal", "abb", offset=1),
    linalg("trace", "abb", dtypes=NUMERIC),
    linalg("outer", "a", "b"),
    linalg("cross", "a3b", "31", axis=-2, dtypes=NUMERIC),
]

LINEAR_ALGEBRA = [*EINSUM, *FOURIER, *FACTORISATIONS, *SYSTEMS, *NORMS_AND_PRODUCTS]
