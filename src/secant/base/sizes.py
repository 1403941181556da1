"""Symbolic sizes, so that one trace serves inputs of many shapes.

A Symbolic is a polynomial with integer coefficients over atoms. An atom is a dynamic dimension (at least 2, since 0
and 1 change what broadcasting means), a floor division, or a size times a float, rounded down. Each has a hint: its
value in the call that is being traced.

Python that needs a real answer (`n > 3`, `range(n)`) gets the hint's, and leaves a guard that later calls must pass.

Rules and passes run after the guards are final, so they must not branch on a size. They use `same`, which never
guards, and `must_equal`, for what a valid program implies.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from numbers import Integral, Number
from typing import Any, NamedTuple, TypeAlias

from secant.base.callers import apparent_class
from secant.base.errors import TraceError, current_place

Monomial: TypeAlias = tuple[int, ...]  # indices of atoms, sorted
Terms: TypeAlias = dict[Monomial, int]

LARGEST_POWER = 3  # an area or a volume stays symbolic. Higher powers would soon pass 64 bits
SHORT_FRACTION = 2**8  # with a numerator below this, a factor's product with an image's size is not rounded


class Atom(NamedTuple):
    name: str
    hint: int
    least: float
    quotient_of: tuple[Size, Size] | None = None
    scaled_from: tuple[Size, Any] | None = None  # a size, and a float or a float32

    @property
    def parts(self) -> tuple[Any, ...]:
        """What it is computed from. A dynamic dimension has none."""
        return self.quotient_of or self.scaled_from or ()


class Guard(NamedTuple):
    """What a trace assumed: that `size <relation> 0` gives `outcome`."""

    size: Symbolic
    relation: Callable[[Any, Any], Any]
    outcome: bool
    place: str  # the node of a model, or the line of the user's code


def _calling_line() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("secant."):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


class Scope:
    """The dynamic dimensions of one trace, the expressions made of them, and the guards on them."""

    is_exported = False  # whether the trace becomes a file, which cannot be traced again when a guard fails
    is_seeded = False  # whether the traced function seeds a generator, and so asks for particular numbers

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.guards: dict[Hashable, Guard] = {}
        self.is_open = True
        self._quotients: dict[Hashable, int] = {}
        self._interned: dict[Hashable, Symbolic] = {}
        self.results: dict[Hashable, Size] = {}  # of sums and products, which each layer of a model repeats

    def add_atom(self, atom: Atom) -> None:
        if atom.quotient_of:
            self._quotients[structural_key(atom.quotient_of)] = len(self.atoms)
        self.atoms.append(atom)

    def dynamic_dim(self, name: str, hint: int) -> Size:
        """A new dynamic dimension. All are made before any arithmetic, in the order that `assign` takes."""
        self.atoms.append(Atom(name, hint, least=2))
        return self.polynomial({(len(self.atoms) - 1,): 1})

    @property
    def dynamic_dims(self) -> tuple[Size, ...]:
        return tuple(self.polynomial({(i,): 1}) for i, atom in enumerate(self.atoms) if not atom.parts)

    def assign(self, values: Sequence[Size]) -> Callable[[Size], Any]:
        """An evaluator of this scope's sizes, given its dynamic dimensions as ints or another scope's sizes."""
        atoms = dict(enumerate(values))
        results: dict[int, Size] = {}

        def atom(index: int) -> Size:
            if index not in atoms and (parts := self.atoms[index].scaled_from):
                atoms[index] = scaled(evaluate(parts[0]), parts[1])
            elif index not in atoms:
                dividend, divisor = self.atoms[index].quotient_of or (0, 1)
                atoms[index] = evaluate(dividend) // evaluate(divisor)
            return atoms[index]

        def evaluate(size: Size) -> Size:
            if not isinstance(size, Symbolic):
                return size
            if id(size) not in results:
                results[id(size)] = sum(factor * product(map(atom, term)) for term, factor in size.terms.items())
            return results[id(size)]

        return evaluate

    def assume(self, size: Symbolic, relation: Callable[[Any, Any], Any], is_required: bool) -> bool:
        """Answer from the hint, and guard the answer. `is_required` marks an op's shape check, not a branch."""
        key = (id(size), relation)
        if key not in self.guards:
            if not self.is_open:
                raise TraceError(f"the size {size} belongs to a trace that has ended. Read shapes inside the function.")
            self.guards[key] = Guard(size, relation, relation(size.hint, 0), current_place.get() or _calling_line())
        return self.guards[key].outcome

    def is_undecided(self, size: Symbolic, relation: Callable[[Any, Any], Any]) -> bool:
        """Whether no guard can settle `size <relation> 0`, so that the program has to compute it."""
        return False

    def smaller(self, first: Symbolic, second: Size) -> Size:
        return second if first > second else first

    def is_small(self, size: Symbolic) -> bool:
        """Whether a size in a shape is 0 or 1, and so has to be fixed."""
        return size < 2

    def polynomial(self, terms: Terms) -> Size:
        """Equal polynomials are one object, and a constant one is an int."""
        terms = {term: factor for term, factor in sorted(terms.items()) if factor}
        if not any(terms):
            return terms.get((), 0)
        key = tuple(terms.items())
        if key not in self._interned:
            self._interned[key] = Symbolic(self, terms)
        return self._interned[key]

    def quotient(self, dividend: Size, divisor: Size) -> Size:
        key = structural_key((dividend, divisor))
        if key not in self._quotients:
            low = bounds(dividend)[0]
            least = -math.inf
            if low >= 0 and bounds(divisor)[0] > 0:
                least = low // divisor if isinstance(divisor, int) else 0
            name = f"({_bracketed(dividend)}//{_bracketed(divisor)})"
            self.add_atom(Atom(name, hint(dividend) // hint(divisor), least, (dividend, divisor)))
        return self.polynomial({(self._quotients[key],): 1})

    def scaled(self, size: Symbolic, factor: Any) -> Size:
        made = ((i, *atom.scaled_from) for i, atom in enumerate(self.atoms) if atom.scaled_from)
        index = next((i for i, x, by in made if x is size and repr(by) == repr(factor)), len(self.atoms))
        if index == len(self.atoms):
            name, least = f"floor({_bracketed(size)}*{factor!s})", scaled(int(max(bounds(size)[0], 0)), factor)
            self.atoms.append(Atom(name, int(scaled(size.hint, factor)), int(least), scaled_from=(size, factor)))
        return self.polynomial({(index,): 1})


def _arithmetic(symbolic: Callable[[Any, Any], Any] | None, plain: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator and its reflection. With an integer it stays symbolic if it can; else the size is fixed first."""

    def apply(left: Any, right: Any) -> Any:
        if symbolic and type(left) in (Symbolic, int) and type(right) in (Symbolic, int):
            return symbolic(left, right)
        if symbolic and all(isinstance(side, Symbolic | Integral) for side in (left, right)):
            return symbolic(*(side if isinstance(side, Symbolic) else int(side) for side in (left, right)))
        if not all(isinstance(side, Symbolic | Number) for side in (left, right)):
            return NotImplemented
        return plain(*(int(side) if isinstance(side, Symbolic) else side for side in (left, right)))

    return apply, lambda right, left: apply(left, right)


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Symbolic) else {(): size}


def _scope(left: Size, right: Size) -> Scope:
    scopes = {side.scope for side in (left, right) if isinstance(side, Symbolic)}
    if len(scopes) > 1:
        raise TraceError(
            f"the sizes {left!r} and {right!r} come from different traces. Read shapes inside the function."
        )
    return scopes.pop()


def _remembered(operation: Callable[[Size, Size], Size]) -> Callable[[Any, Any], Size]:
    def apply(left: Any, right: Any) -> Size:
        results = (left if isinstance(left, Symbolic) else right).scope.results
        key = operation, structural_key(left), structural_key(right)
        if key not in results:
            results[key] = operation(left, right)
        return results[key]

    return apply


@_remembered
def _add(left: Size, right: Size) -> Size:
    terms = dict(_terms(left))
    for term, factor in _terms(right).items():
        terms[term] = terms.get(term, 0) + factor
    return _scope(left, right).polynomial(terms)


@_remembered
def _multiply(left: Size, right: Size) -> Size:
    terms: Terms = {}
    for first, first_factor in _terms(left).items():
        for second, second_factor in _terms(right).items():
            term = tuple(sorted(first + second))
            terms[term] = terms.get(term, 0) + first_factor * second_factor
    return _scope(left, right).polynomial(terms)


def _power(base: Size, exponent: Size) -> Any:
    is_small = isinstance(exponent, int) and 0 <= exponent <= LARGEST_POWER
    return product([base] * exponent) if is_small else int(base) ** int(exponent)


def _floor_divide(dividend: Size, divisor: Size) -> Size:
    scope = _scope(dividend, divisor)
    if not must_reach(divisor if bounds(divisor)[0] >= 0 else divisor * divisor, 1):
        raise ZeroDivisionError("integer division by zero")
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if isinstance(divisor, Symbolic):
        return scope.quotient(dividend, divisor)
    if divisor < 0:
        return -dividend // -divisor
    # Move whole multiples of the divisor outside, so that equal quotients get one spelling.
    whole = scope.polynomial({term: factor // divisor for term, factor in _terms(dividend).items()})
    rest = dividend - whole * divisor
    if not isinstance(rest, Symbolic):
        return whole
    common = math.gcd(divisor, *(factor for term, factor in rest.terms.items() if term))
    if common > 1:
        return whole + rest // common // (divisor // common)
    constant = rest.terms.get((), 0)
    (term, factor), *others = _terms(rest - constant).items()
    inner = scope.atoms[term[0]].quotient_of
    if inner and isinstance(inner[1], int) and not others and factor == len(term) == 1:
        return whole + (inner[0] + constant * inner[1]) // (inner[1] * divisor)
    return whole + scope.quotient(rest, divisor)


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The quotient if the division of the polynomials leaves nothing over, else None."""
    if not isinstance(dividend, Symbolic) and not isinstance(divisor, Symbolic):
        return dividend // divisor if divisor and dividend % divisor == 0 else None

    def leading(size: Size) -> tuple[Monomial, int]:
        return max(_terms(size).items(), key=lambda item: (len(item[0]), item[0][::-1]))

    scope = _scope(dividend, divisor)
    low_term, low_factor = leading(divisor)
    quotient: Size = 0
    while not same(dividend, 0):
        term, factor = leading(dividend)
        if not low_factor or factor % low_factor or any(term.count(i) < low_term.count(i) for i in low_term):
            return None
        left = tuple(i for i in sorted(set(term)) for _ in range(term.count(i) - low_term.count(i)))
        step = scope.polynomial({left: factor // low_factor})
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def bounds(size: Size) -> tuple[float, float]:
    """Numbers that the size lies between, whatever the guards say."""
    if not isinstance(size, Symbolic):
        return size, size
    low = high = float(size.terms.get((), 0))
    for term, factor in size.terms.items():
        least = [size.scope.atoms[index].least for index in term]
        if least and min(least) < 0:
            return -math.inf, math.inf
        if least:
            nearest = factor * math.prod(least)
            low, high = (low + nearest, math.inf) if factor > 0 else (-math.inf, high + nearest)
    return low, high


def _decide(size: Size, relation: Callable[[Any, Any], Any], is_required: bool = False) -> bool:
    """`size == 0` or `size >= 0`: proved if it can be, else answered from the hint and guarded."""
    low, high = bounds(size)
    if not isinstance(size, Symbolic) or low > 0 or high < 0 or (low == 0 and relation is operator.ge):
        return relation(hint(size), 0)
    return size.scope.assume(size, relation, is_required)


class Symbolic:
    """A symbolic size. It behaves as an int, and guards whatever Python learns about it."""

    __slots__ = ("hint", "scope", "terms")

    def __init__(self, scope: Scope, terms: Terms) -> None:
        self.scope, self.terms = scope, terms
        self.hint: int = sum(factor * math.prod(scope.atoms[i].hint for i in term) for term, factor in terms.items())

    __add__, __radd__ = _arithmetic(_add, operator.add)
    __sub__, __rsub__ = _arithmetic(lambda a, b: a + -1 * b, operator.sub)
    __mul__, __rmul__ = _arithmetic(_multiply, operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(_floor_divide, operator.floordiv)
    __mod__, __rmod__ = _arithmetic(lambda a, b: a - a // b * b, operator.mod)
    __divmod__, __rdivmod__ = _arithmetic(lambda a, b: (a // b, a % b), divmod)
    __truediv__, __rtruediv__ = _arithmetic(None, operator.truediv)
    _raised, __rpow__ = _arithmetic(_power, operator.pow)
    __and__, __rand__ = _arithmetic(None, operator.and_)
    __or__, __ror__ = _arithmetic(None, operator.or_)
    __xor__, __rxor__ = _arithmetic(None, operator.xor)
    __lshift__, __rlshift__ = _arithmetic(None, operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(None, operator.rshift)
    __ge__, __le__ = _arithmetic(lambda a, b: _decide(a - b, operator.ge), operator.ge)
    __gt__, __lt__ = _arithmetic(lambda a, b: _decide(a - b - 1, operator.ge), operator.gt)
    __eq__, _ = _arithmetic(lambda a, b: _decide(a - b, operator.eq), operator.eq)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A subclass of int would not do: `range` and NumPy would skip `__index__`, and leave no guard."""
        return apparent_class(self, int)

    def __neg__(self) -> Size:
        return self * -1

    def __invert__(self) -> Size:
        return -1 - self

    def __pow__(self, exponent: Any, modulus: Any = None) -> Any:
        if modulus is None:
            return self._raised(exponent)
        return pow(int(self), operator.index(exponent), operator.index(modulus))

    def __pos__(self) -> Size:
        return self

    __trunc__ = __pos__

    def __abs__(self) -> Size:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        _decide(self - self.hint, operator.eq)
        return self.hint

    def __hash__(self) -> int:
        return hash(int(self))

    def __round__(self, digits: int | None = None) -> int:
        return round(int(self), digits or 0)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(int(x) if isinstance(x, Symbolic) else x for x in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(name)
        return getattr(int(self), name)

    def __format__(self, spec: str) -> str:
        return format(int(self), spec) if self.scope.is_open else repr(self)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        parts = []
        for term, factor in sorted(self.terms.items(), key=lambda item: -len(item[0])):
            names = [self.scope.atoms[index].name for index in term]
            parts.append("*".join(names if factor == 1 and names else [str(factor), *names]))
        return " + ".join(parts).replace("+ -", "- ")


Size: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Size, ...]


def _bracketed(size: Size) -> str:
    return f"({size!r})" if len(_terms(size)) > 1 else repr(size)


def hint(size: Size) -> int:
    """The size's value in the call that was traced. Use it for messages and tuning, never for a result."""
    return size.hint if isinstance(size, Symbolic) else size


def hints(shape: Iterable[Size]) -> tuple[int, ...]:
    return tuple(map(hint, shape))


def is_static(shape: Iterable[Size]) -> bool:
    return not any(isinstance(size, Symbolic) for size in shape)


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def same(first: Size, second: Size) -> bool:
    """Whether two sizes are known to be equal. It adds no guard, so False means only "not known"."""
    if first is second:
        return True
    if not isinstance(first, Symbolic) and not isinstance(second, Symbolic):
        return first == second
    if hint(first) != hint(second):
        return False
    difference = first - second
    if not isinstance(difference, Symbolic):
        return True
    return any((id(side), operator.eq) in difference.scope.guards for side in (difference, -difference))


def same_shape(first: Shape, second: Shape) -> bool:
    return len(first) == len(second) and (all(map(operator.is_, first, second)) or all(map(same, first, second)))


def is_one(size: Size) -> bool:
    """Whether an axis broadcasts. In a shape, a size of 1 is always a plain int."""
    return not isinstance(size, Symbolic) and size == 1


def must_equal(first: Size, second: Size) -> bool:
    """Check what an op requires. While tracing this is guarded; afterwards it follows from the guards."""
    return _required(first - second, operator.eq)


def must_reach(size: Size, least: Size) -> bool:
    """Check that `size >= least`, in the manner of `must_equal`."""
    return _required(size - least, operator.ge)


def must_span(size: Size, least: Size) -> bool:
    """As `must_reach`, where a shorter size would make no later op fail. An exported file checks it as it runs."""
    return must_reach(size, least) if may_specialise(size, least) else must_equal(smaller(size, least), least)


def _required(size: Size, relation: Callable[[Any, Any], Any]) -> bool:
    is_open = isinstance(size, Symbolic) and size.scope.is_open
    return _decide(size, relation, is_required=True) if is_open else relation(hint(size), 0)


def smaller(first: Size, second: Size) -> Size:
    """`min` that guards only what it cannot prove. On a tie the symbolic size wins, so that it stays dynamic."""
    if not isinstance(first, Symbolic):
        first, second = second, first
    if bounds(first - second)[0] >= 0:
        return second
    return first.scope.smaller(first, second) if isinstance(first, Symbolic) else first


def larger(first: Size, second: Size) -> Size:
    return -smaller(-first, -second)


def settled(size: Size) -> Size:
    """A size for use in a shape: one that happens to be below 2 is fixed."""
    return int(size) if hint(size) < 2 else size


def may_specialise(*sizes: Size) -> bool:
    """Whether a fast path may add guards on these sizes. In an exported file it may not, so the general path runs."""
    return all(not size.scope.is_exported for size in sizes if isinstance(size, Symbolic))


def is_small(size: Size) -> bool:
    return size.scope.is_small(size) if isinstance(size, Symbolic) else size < 2


def fixed(size: Size) -> Size:
    """The size as an int. Once the guards are final, that is possible only if one of them says what it is."""
    is_dynamic = isinstance(size, Symbolic) and not size.scope.is_open and not same(size, size.hint)
    return size if is_dynamic else int(size)


def scaled(size: Size, factor: Any) -> Size:
    """`floor(size * factor)`, with the product rounded as a positive float or float32 does: 90 and 0.7 give 62."""
    numerator, denominator = factor.as_integer_ratio()
    if denominator == 1 or (numerator < SHORT_FRACTION and denominator < 2**31):
        return size * numerator // denominator
    return size.scope.scaled(size, factor) if isinstance(size, Symbolic) else math.floor(size * factor)


def ceil_divide(dividend: Any, divisor: Any) -> Any:
    return (dividend + (divisor - 1)) // divisor


def rounded_up(number: Any, multiple: Any) -> Any:
    return ceil_divide(number, multiple) * multiple


def structural_key(tree: Any) -> Hashable:
    """A key for nested tuples that may hold symbolic sizes. Hashing those directly would fix them."""
    if isinstance(tree, tuple):
        return tuple(map(structural_key, tree))
    return ("symbolic", id(tree)) if isinstance(tree, Symbolic) else tree
