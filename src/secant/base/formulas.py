"""Straight-line Python that computes offsets, block sizes and guards from the values of the dynamic dimensions.

A decoder meets a new size at every step, and a step may take well under a millisecond. Walking polynomials and
schedules would take longer than that, so the walk is made once, and leaves a function such as

    def formula(given):
        v0 = given[0]
        v1 = 8*v0 + 1
        v2 = c0(v1, 32)
        return (v1, v2[0])

Its text holds only numbers and names of this module's making. Any other object is passed in as a constant.
"""

import operator
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeAlias

from secant.base.sizes import Symbolic, ceil_divide, scaled

# An int, or the name of a constant ("c3") or of a variable that depends on the sizes ("v5").
Term: TypeAlias = int | str

GIVEN = "given"


class Formula(NamedTuple):
    constants: list[tuple[Any, tuple[Term, ...] | None]]  # an object, or a function and its arguments
    code: CodeType | None  # None if the result is a constant
    result: Term

    def bound(self) -> Callable[[Any], Any]:
        """The function. Its constants are computed now, so they may depend on the settings."""
        names: dict[Any, Any] = {}
        for number, (item, arguments) in enumerate(self.constants):
            names[f"c{number}"] = item if arguments is None else item(*(names.get(x, x) for x in arguments))
        if self.code is None:
            result = names.get(self.result, self.result)
            return lambda given: result
        exec(self.code, names)
        return names.pop("formula")


class FormulaWriter:
    """Unless `define` says otherwise, what the function is given is the tuple of one scope's dynamic dimensions."""

    def __init__(self) -> None:
        self._constants: list[tuple[Any, tuple[Term, ...] | None]] = []
        self._lines: list[str] = []
        self._names: dict[Any, str] = {}
        self._sizes: dict[int, Term] = {}  # by id, since hashing a size would fix it

    def term(self, item: Any) -> Term:
        """A size's actual value. Anything else stands for itself."""
        if isinstance(item, int) and not isinstance(item, bool):
            return int(item)
        if not isinstance(item, Symbolic):
            return self._constant(item, None)
        if id(item) not in self._sizes:
            self._sizes[id(item)] = self._polynomial(item)
        return self._sizes[id(item)]

    def given(self, *places: int) -> Term:
        return self._variable(GIVEN + "".join(f"[{place:d}]" for place in places))

    def define(self, size: Symbolic, term: Term) -> Term:
        """Bind a dynamic dimension to a term, unless it is bound already. Either way, give its term."""
        return self._sizes.setdefault(id(size), term)

    def call(self, function: Callable[..., Any], *arguments: Term) -> Term:
        if not any(map(_varies, arguments)):
            return self._constant(function, arguments)
        if function in _SPELLINGS and (function is not max or len(arguments) == 2):
            return self._variable(_SPELLINGS[function](*arguments))
        return self._variable(f"{self.term(function)}({', '.join(map(str, arguments))})")

    def gathered(self, items: Iterable[Term]) -> Term:
        return self.call(_tuple, *items)

    def require(self, condition: Term, otherwise: Term) -> None:
        """Unless the condition holds, the function gives `otherwise` at once."""
        self._lines.append(f"if not {condition}: return {otherwise}")

    def finish(self, result: Term) -> Formula:
        text = "\n ".join([f"def formula({GIVEN}):", *self._lines, f"return {result}"])
        return Formula(self._constants, compile(text, "<formula>", "exec") if self._lines else None, result)

    def _polynomial(self, size: Symbolic) -> Term:
        scope = size.scope
        (monomial, factor), *others = size.terms.items()
        if not others and factor == len(monomial) == 1:
            if parts := scope.atoms[monomial[0]].scaled_from:
                return self.call(scaled, *map(self.term, parts))
            quotient = scope.atoms[monomial[0]].quotient_of
            return self._variable("{} // {}".format(*map(self.term, quotient))) if quotient else self.given(*monomial)
        products: list[list[Any]] = [
            [*[factor] * (factor != 1 or not monomial), *(self.term(scope.polynomial({(i,): 1})) for i in monomial)]
            for monomial, factor in size.terms.items()
        ]
        return self._variable(" + ".join("*".join(map(str, factors)) for factors in products))

    def _constant(self, item: Any, arguments: Any) -> str:
        # A lambda with nothing enclosed is a new object wherever it is made, but always the same function.
        is_bare = isinstance(item, FunctionType) and not item.__closure__ and not item.__defaults__
        key = id(item.__code__ if is_bare else item), arguments
        if key not in self._names:
            self._names[key] = f"c{len(self._constants)}"
            self._constants.append((item, arguments))
        return self._names[key]

    def _variable(self, expression: str) -> str:
        if expression not in self._names:
            self._names[expression] = f"v{len(self._lines)}"
            self._lines.append(f"{self._names[expression]} = {expression}")
        return self._names[expression]


def _varies(term: Term) -> bool:
    return isinstance(term, str) and term[0] == "v"


def _tuple(*items: Any) -> Any:
    return items


# The functions that are written out in place, which is several times quicker than calling them.
_SPELLINGS: dict[Any, Callable[..., str]] = {
    _tuple: lambda *items: f"({', '.join(map(str, items))},)",
    max: "{0} if {0} > {1} else {1}".format,
    operator.add: "{} + {}".format,
    operator.and_: "{} & {}".format,
    operator.or_: "{} | {}".format,
    operator.getitem: "{}[{}]".format,
    operator.eq: "{} == {}".format,
    operator.ge: "{} >= {}".format,
    operator.ne: "{} != {}".format,
    operator.lt: "{} < {}".format,
    ceil_divide: "-(-{} // {})".format,
}
