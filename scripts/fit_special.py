"""Fit the polynomials of the special and the float64 functions, and write them to src/secant/compiler/scalar/fits.py.

python scripts/fit_special.py
"""

import textwrap
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 60
TARGET = Path(__file__).parent.parent / "src/secant/compiler/scalar/fits.py"
ROOT = mp.findroot(mp.digamma, 1.46)


def erfcx(t):
    if t == 1:
        return 1 / mp.sqrt(mp.pi)
    x = 3 * (1 + t) / (1 - t)
    return (x + 0.5) * mp.exp(x * x) * mp.erfc(x)


def erfc_root(t):
    return mp.root(mp.erfc(1 + t), 8)


def inverse_erf(w):
    """The x for which 1 - erf(x)² is exp(-w)."""
    return mp.findroot(lambda x: mp.log(mp.erfc(x) * (1 + mp.erf(x))) + w, mp.sqrt(w) * 0.9)


def erfinv_middle(t):
    if t == -2:
        return mp.sqrt(mp.pi) / 2
    return inverse_erf(t + 2) / mp.sqrt(-mp.expm1(-(t + 2)))


def erfinv_far(t):
    w = (t + 0.3125) ** -4
    return inverse_erf(w) / mp.sqrt(w)


def series(term):
    """The function of t with these Taylor coefficients. Its closed form would be 0 / 0 at t = 0."""
    return lambda t: mp.fsum(term(mp.mpf(k)) * t**k for k in range(40))


# name -> what it is, the function of t, the interval of t, and the number of terms for each dtype
FITS = {
    "EXP": ("(exp(t) - 1 - t) / t²", series(lambda k: 1 / mp.factorial(k + 2)), (-0.347, 0.347), {"float64": 11}),
    "LOG": ("(2 atanh(s) - 2s) / s³, where t = s²", series(lambda k: 2 / (2 * k + 3)), (0, 0.0295), {"float64": 7}),
    "SIN": (
        "(sin(r) - r) / r³, where t = r²",
        series(lambda k: -((-1) ** k) / mp.factorial(2 * k + 3)),
        (0, 0.617),
        {"float64": 7},
    ),
    "COS": (
        "(cos(r) - 1 + r² / 2) / r⁴, where t = r²",
        series(lambda k: (-1) ** k / mp.factorial(2 * k + 4)),
        (0, 0.617),
        {"float64": 6},
    ),
    "ASIN": (
        "(asin(x) - x) / x³, where t = x²",
        series(lambda k: mp.binomial(2 * k + 2, k + 1) / 4 ** (k + 1) / (2 * k + 3)),
        (0, 0.25),
        {"float64": 13},
    ),
    "ATAN": (
        "(atan(x) - x) / x³, where t = x²",
        lambda t: (mp.atan(mp.sqrt(t)) / mp.sqrt(t) - 1) / t if t > 1e-30 else -mp.mpf(1) / 3,
        (0, 1),
        {"float64": 22},
    ),
    "ERF": (
        "erf(x) / x - 1, where t = x²",
        series(lambda k: 2 / mp.sqrt(mp.pi) * (-1) ** k / mp.factorial(k) / (2 * k + 1) - (k == 0)),
        (0, 1),
        {"float64": 13},
    ),
    "ERFC_ROOT": ("the eighth root of erfc(1 + t)", erfc_root, (0, 5), {"float64": 20}),
    "ERFCX": ("(x + ½) erfcx(x), where t = (x - 3) / (x + 3)", erfcx, (-1, 1), {"float32": 12, "float64": 26}),
    "ERFINV_MIDDLE": (
        "erfinv(y) / y, where t = w - 2 and w = -log(1 - y²) is at most 4",
        erfinv_middle,
        (-2, 2),
        {"float32": 10, "float64": 20},
    ),
    "ERFINV_TAIL": (
        "erfinv(y) / √w, where t = √w - 3.5 and w is from 4 to 25",
        lambda t: inverse_erf((t + 3.5) ** 2) / (t + 3.5),
        (-1.5, 1.5),
        {"float32": 12, "float64": 30},
    ),
    "ERFINV_FAR": (
        "erfinv(y) / √w, where t = w^-¼ - 5/16 and w is from 25 to 750",
        erfinv_far,
        (750**-0.25 - 0.3125, 25**-0.25 - 0.3125),
        {"float32": 7, "float64": 20},
    ),
    "LGAMMA": (
        "lgamma(2 + t) / t",
        lambda t: mp.loggamma(2 + t) / t if abs(t) > 1e-30 else mp.digamma(2),
        (-0.5, 0.5),
        {"float32": 9, "float64": 19},
    ),
    "DIGAMMA": (
        "digamma(x) / (x - its root), where t = x - 1.5",
        lambda t: mp.digamma(t + 1.5) / (t + 1.5 - ROOT),
        (-0.5, 0.5),
        {"float32": 12, "float64": 22},
    ),
}


# Where a fit's error counts for more in some places than in others: name -> what it is multiplied by
WEIGHTS = {"ERFC_ROOT": lambda t: 8 * erfc_root(t) ** 7 + 1e-13}


def fitted(name, function, interval, count):
    """The coefficients from the highest, and the error. With a weight it is least squares at Chebyshev's points."""
    if name not in WEIGHTS:
        return mp.chebyfit(function, interval, count, error=True)
    (low, high), weight = interval, WEIGHTS[name]
    points = [low + (high - low) * (1 + mp.cospi((i + 0.5) / 80)) / 2 for i in range(80)]
    powers = mp.matrix([[weight(t) * t**k for k in reversed(range(count))] for t in points])
    coefficients, error = mp.qr_solve(powers, mp.matrix([weight(t) * function(t) for t in points]))
    return list(coefficients), error


def main() -> None:
    lines = ['"""Chebyshev fits, as polynomials in t with the constant term first. Made by scripts/fit_special.py."""']
    lines += ["", "from secant.base.dtypes import float32, float64", "", "# fmt: off"]
    for name, (meaning, function, interval, terms) in FITS.items():
        lines += ["", f"# {meaning}", f"{name} = {{"]
        for dtype, count in terms.items():
            coefficients, error = fitted(name, function, interval, count)
            numbers = ", ".join(str(np.dtype(dtype).type(float(c))) for c in reversed(coefficients))
            lines += [f"    {dtype}: (  # within {float(error):.1e}"]
            lines += [*textwrap.wrap(numbers, 120, initial_indent=" " * 8, subsequent_indent=" " * 8), "    ),"]
        lines += ["}"]
    TARGET.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
