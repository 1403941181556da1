"""Samples of the functions that come from SciPy, and from the far corners of NumPy."""

import numpy as np
import scipy.linalg
import scipy.signal
import scipy.spatial

import secant as sc
from tests.ops.sample import NUMERIC, ORDERED, REAL, Argument, sample
from tests.ops.samples_standard import both, each

MASK = Argument("b", dtype=sc.bool)


def selected(op, **options):
    return sample(op, "ab", MASK, call=lambda xp, x, mask: getattr(xp, op)(x, 1, where=mask, **options))


def positive(xp, x):
    return x @ xp.matrix_transpose(x) + 9 * xp.eye(x.shape[-1], dtype=x.dtype, device=x.device)


def nested(xp, corner, side, row):
    return xp.block([[corner, side], [row, 7]])


def triangle(op):
    def ours(x):
        return x[getattr(sc, op)(3, 1, 4, device=x.device)]

    return both(op, "34", ours=ours, theirs=lambda x: x[getattr(np, op)(3, 1, 4)])


def filtered(op, shape, **options):
    ours, theirs = (lambda x, taps, xp=xp: getattr(xp.signal, op)(x, taps, **options) for xp in (sc, scipy))
    return both(f"signal.{op}", "hw", shape, ours=ours, theirs=theirs)


def distances(metric, **options):
    ours, theirs = (
        lambda x, y, f=f: f(x, y, metric, **options) for f in (sc.linalg.cdist, scipy.spatial.distance.cdist)
    )
    return both("linalg.cdist", "dc", "hc", ours=ours, theirs=theirs)


def mel_triangles(rate, points, count):
    """On the scale of HTK."""
    corners = 700 * (10 ** (np.linspace(0, np.log10(1 + rate / 1400), count + 2)) - 1)
    bins = np.arange(points // 2 + 1) * rate / points
    return np.stack([np.interp(bins, corners[i : i + 3], [0, 1, 0]) for i in range(count)], 1)


def log_mels(x):
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(x, 4, "reflect"), 8)[::2]
    return np.log(abs(np.fft.rfft(frames * scipy.signal.get_window("hann", 8))) ** 2 @ mel_triangles(8000, 8, 2))


def resynthesized(x):
    return sc.signal.istft(sc.signal.stft(x, 4, 2, center=True), 4, 2, center=True, length=x.shape[-1])


NUMPY = [
    *each("amax amin", "ab", axis=1, dtypes=ORDERED),
    *map(selected, ("sum", "prod", "mean", "any", "all")),
    *(selected(op, initial=0.5) for op in ("sum", "max", "min")),
    sample("var", "cw", call=lambda xp, x: xp.var(x, 1, where=x < 2, ddof=1)),
    sample("block", "ab", "a1", "b", call=nested),
    sample("delete", "a5", call=lambda xp, x: [xp.delete(x, at, 1) for at in (-1, [3, 0, 3], slice(1, None, 2))]),
    sample("insert", "a5", "a", call=lambda xp, x, new: xp.insert(x, 2, new, 1), dtypes=NUMERIC),
    sample("insert", "5", "3", call=lambda xp, x, new: [xp.insert(x, at, new) for at in (-1, [5, 0, 0], [2])]),
    sample("digitize", "ab", call=lambda xp, x: xp.digitize(x, [-1, 0, 0, 2]), dtypes=REAL, gives=sc.int64),
    sample("digitize", "ab", call=lambda xp, x: xp.digitize(x, [2, 0, -1], right=True), dtypes=REAL, gives=sc.int64),
    sample("partition", "cw", call=lambda xp, x: xp.partition(x, 2)[:, 2]),
    sample("argpartition", "cw", call=lambda xp, x: xp.argpartition(x, -2)[:, -2], gives=sc.int64),
    *map(triangle, ("triu_indices", "tril_indices")),
    sample("vander", "a", call=lambda xp, x: xp.vander(x, 3)),
    sample("polyfit", "w", "w2", call=lambda xp, x, y: xp.polyfit(x, y, 2)),
    sample("polyfit", "w", "w", Argument("w", 1, 2), call=lambda xp, x, y, w: xp.polyfit(x, y, 1, w=w)),
]

SCIPY = [
    *(both("linalg.lu", shape, ours=sc.linalg.lu, theirs=scipy.linalg.lu) for shape in ("cdd", "53", "k24")),
    both("linalg.lu", "hh", ours=lambda x: sc.linalg.lu(x, True), theirs=lambda x: scipy.linalg.lu(x, True)),
    both("linalg.expm", Argument("dkk", -2, 2), ours=sc.linalg.expm, theirs=scipy.linalg.expm),
    both(
        "linalg.cho_factor",
        "cc",
        ours=lambda x: sc.linalg.cho_factor(positive(sc, x))[0],
        theirs=lambda x: scipy.linalg.cholesky(positive(np, x)),
    ),
    *(
        both(
            "linalg.cho_solve",
            "cc",
            sides,
            ours=lambda x, b, lower=lower: sc.linalg.cho_solve(sc.linalg.cho_factor(positive(sc, x), lower), b),
            theirs=lambda x, b: np.linalg.solve(positive(np, x), b),
        )
        for lower, sides in [(True, "c"), (False, "cd")]
    ),
    both("linalg.block_diag", "dc", "k", ours=sc.linalg.block_diag, theirs=scipy.linalg.block_diag),
    both("linalg.toeplitz", "c", "d", ours=sc.linalg.toeplitz, theirs=scipy.linalg.toeplitz),
    *map(distances, ("euclidean", "sqeuclidean", "cityblock", "cosine")),
    distances("minkowski", p=3),
    filtered("convolve2d", "23"),
    filtered("convolve2d", "43", mode="same", boundary="symm"),
    filtered("correlate2d", "23", mode="same", boundary="wrap"),
    filtered("correlate2d", "32", mode="valid"),
    both("signal.istft", "cw", ours=resynthesized, theirs=lambda x: x),
    both(
        "signal.mel_filters",
        "9",
        ours=lambda x: x @ sc.signal.mel_filters(8000, 16, 5, scale="htk", dtype=x.dtype, device=x.device),
        theirs=lambda x: x @ mel_triangles(8000, 16, 5),
    ),
    both(
        "signal.log_mel_spectrogram",
        "w",
        ours=lambda x: sc.signal.log_mel_spectrogram(x, 8000, 8, 2, 2, scale="htk"),
        theirs=log_mels,
    ),
]
