"""Proving that a size is never negative, by taking its quotients and minima out one at a time, the newest first."""

import math
from collections.abc import Iterable, Mapping

from secant.base.sizes import Monomial, Scope, Size, Symbolic, bounds

MOST_STEPS = 200  # each minimum doubles the cases
LARGEST_SIZE = 2**31 - 1  # of one axis. Formats write this much or more to mean "to the end"


def is_never_negative(size: Size, minima: Mapping[int, tuple[Size, Size]], facts: Iterable[Size] = ()) -> bool:
    """False means only that no proof was found. `facts` are sizes that are known not to be negative."""
    return _Proof(minima).holds(size) or any(_Proof(minima).holds(size - fact) for fact in facts)


class _Proof:
    def __init__(self, minima: Mapping[int, tuple[Size, Size]]) -> None:
        self._minima, self._steps = minima, 0

    def holds(self, size: Size) -> bool:
        self._steps += 1
        if not isinstance(size, Symbolic) or bounds(size)[0] >= 0:
            return bounds(size)[0] >= 0
        if size.hint < 0 or self._steps > MOST_STEPS:
            return False
        scope = size.scope
        made = [i for term in size.terms for i in term if i in self._minima or scope.atoms[i].quotient_of]
        if not made:
            return sum(k * _worst(scope, term, k) for term, k in size.terms.items()) >= 0
        atom = max(made)
        if any(term.count(atom) > 1 for term in size.terms):
            return False
        # size = factor × atom + rest
        rest = scope.polynomial({term: k for term, k in size.terms.items() if atom not in term})
        terms = {tuple(i for i in term if i != atom): k for term, k in size.terms.items() if atom in term}
        factor = scope.polynomial(terms)
        rises = self.holds(factor)
        if atom in self._minima:
            cases = (self.holds(factor * part + rest) for part in self._minima[atom])
            return any(cases) if not rises and self.holds(-factor) else all(cases)
        dividend, divisor = scope.atoms[atom].quotient_of or (0, 1)
        if not (rises or self.holds(-factor)) or not self.holds(divisor - 1):
            return False
        worst = dividend - (divisor - 1) if rises else dividend  # of divisor × atom
        return self.holds(factor * worst + divisor * rest + (divisor - 1))  # a whole number above -1 is not negative


def _worst(scope: Scope, term: Monomial, factor: int) -> float:
    return math.prod(scope.atoms[index].least if factor > 0 else LARGEST_SIZE for index in term)
