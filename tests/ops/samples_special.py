"""The samples of `sc.special`. tests/special has the tails and the poles."""

import scipy.special

import secant as sc
from tests.ops.sample import FLOAT, PLAIN, Argument, sample

POSITIVE = Argument("ab", 0.6, 4)
PROBABILITY = Argument("ab", 0.1, 0.9)


def special(name, *arguments, first=(), dtypes=PLAIN, **options):
    """`first` are numbers that go before the arguments."""

    def call(xp, *operands):
        if xp is not sc and "softmax" in name and not operands[0].size:
            return operands[0]  # SciPy looks for the largest element of nothing
        return getattr(sc.special if xp is sc else scipy.special, name)(*first, *operands, **options)

    return sample(f"special.{name}", *arguments, call=call, dtypes=dtypes)


SPECIAL = [
    *(special(name, "ab") for name in ("erfc", "ndtr", "log_ndtr", "log_expit", "i0", "i0e", "i1", "i1e", "exp2")),
    *(special(name, POSITIVE) for name in ("gamma", "digamma", "entr", "cbrt")),
    *(special(name, PROBABILITY) for name in ("erfinv", "erfcinv", "ndtri", "logit")),
    *(special(name, "b", POSITIVE) for name in ("xlogy", "xlog1py")),
    *(special(name, Argument("b", 0.6, 4), POSITIVE) for name in ("betaln", "gammainc", "gammaincc")),
    special("sinc", "ab", dtypes=(*FLOAT, sc.int32)),
    special("gammaln", POSITIVE, dtypes=FLOAT),
    special("erfcx", Argument("ab", -1, 9)),
    special("polygamma", POSITIVE, first=[2]),
    special("zeta", POSITIVE, first=[2.5]),
    special("softmax", "abc", axis=(2, 0)),
    special("softmax", "ab", axis=1),
    special("log_softmax", "ab"),
]

# No oracle draws the same numbers. tests/random has its tests.
RANDOM = {"dropout"}
