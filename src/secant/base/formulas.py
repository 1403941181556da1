"""Straight-line Python that computes offsets, block sizes and guards from the values of the dynamic dimensions.

A decoder meets a new size at every step, and a step may take well under a millisecond. Walking polynomials and
schedules would take longer than that, so the walk is made once, and leaves a function such as

    def formula(given):
        v0 = given[0]
        v1 = 8*v0 + 1
        v2 = c0(v1, 32)
        return (v1, v2[0])

A Formula is plain data, and may come from the disk cache. Its text is put together only from the spellings below,
numbers, and names such as `v1`. Any other object is passed in as a constant.
"""

import functools
import operator
import re
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

from secant.base.sizes import Symbolic, ceil_divide, scaled

# An int, or the name of a constant ("c3") or of a variable that depends on the sizes ("v5").
Term: TypeAlias = int | str

# The name of a spelling, and its operands. Step number 5 sets the variable "v5".
Step: TypeAlias = tuple[str, tuple[Term, ...]]

_NAME = re.compile(r"[cv][0-9]+")


class Formula(NamedTuple):
    constants: list[tuple[Any, tuple[Term, ...] | None]]  # an object, or a function and its arguments
    steps: tuple[Step, ...]  # none if the result is a constant
    result: Term

    def bound(self) -> Callable[[Any], Any]:
        """The function. Its constants are computed now, so they may depend on the settings."""
        names: dict[Any, Any] = {}
        for number, (item, arguments) in enumerate(self.constants):
            names[f"c{number}"] = item if arguments is None else item(*(names.get(x, x) for x in arguments))
        if not self.steps:
            result = names.get(self.result, self.result)
            return lambda given: result
        exec(_compiled(self.steps, self.result), names)
        return names.pop("formula")


@functools.lru_cache(maxsize=64)
def _compiled(steps: tuple[Step, ...], result: Term) -> CodeType:
    def text(term: Term) -> str:
        return term if isinstance(term, str) and _NAME.fullmatch(term) else f"{term:d}"

    lines = ["def formula(given):"]
    for number, (spelling, operands) in enumerate(steps):
        code = _SPELLINGS[spelling](*map(text, operands))
        lines.append(code if spelling == "require" else f"v{number} = {code}")
    return compile("\n ".join([*lines, f"return {text(result)}"]), "<formula>", "exec")


class FormulaWriter:
    """Unless `define` says otherwise, what the function is given is the tuple of one scope's dynamic dimensions."""

    def __init__(self) -> None:
        self._constants: list[tuple[Any, tuple[Term, ...] | None]] = []
        self._steps: list[Step] = []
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
        return self._variable("given", *places)

    def define(self, size: Symbolic, term: Term) -> Term:
        """Bind a dynamic dimension to a term, unless it is bound already. Either way, give its term."""
        return self._sizes.setdefault(id(size), term)

    def call(self, function: Callable[..., Any], *arguments: Term) -> Term:
        if not any(map(_varies, arguments)):
            return self._constant(function, arguments)
        if function in _INLINED and (function is not max or len(arguments) == 2):
            return self._variable(_INLINED[function], *arguments)
        return self._variable("call", self.term(function), *arguments)

    def gathered(self, items: Iterable[Term]) -> Term:
        return self.call(_tuple, *items)

    def require(self, condition: Term, otherwise: Term) -> None:
        """Unless the condition holds, the function gives `otherwise` at once."""
        self._steps.append(("require", (condition, otherwise)))

    def finish(self, result: Term) -> Formula:
        return Formula(self._constants, tuple(self._steps), result)

    def _polynomial(self, size: Symbolic) -> Term:
        scope = size.scope
        (monomial, factor), *others = size.terms.items()
        if not others and factor == len(monomial) == 1:
            if parts := scope.atoms[monomial[0]].scaled_from:
                return self.call(scaled, *map(self.term, parts))
            quotient = scope.atoms[monomial[0]].quotient_of
            return self._variable("//", *map(self.term, quotient)) if quotient else self.given(*monomial)
        products: list[list[Any]] = [
            [*[factor] * (factor != 1 or not monomial), *(self.term(scope.polynomial({(i,): 1})) for i in monomial)]
            for monomial, factor in size.terms.items()
        ]
        summands = [self._variable("*", *factors) if factors[1:] else factors[0] for factors in products]
        return self._variable("+", *summands) if summands[1:] else summands[0]

    def _constant(self, item: Any, arguments: Any) -> str:
        key = id(item), arguments
        if key not in self._names:
            self._names[key] = f"c{len(self._constants)}"
            self._constants.append((item, arguments))
        return self._names[key]

    def _variable(self, spelling: str, *operands: Term) -> str:
        step = spelling, operands
        if step not in self._names:
            self._names[step] = f"v{len(self._steps)}"
            self._steps.append(step)
        return self._names[step]


def _varies(term: Term) -> bool:
    return isinstance(term, str) and term[0] == "v"


def _tuple(*items: Any) -> Any:
    return items


_SIGNS = ("+", "*", "//", "&", "|", "==", ">=", "!=", "<")
_SPELLINGS: dict[str, Callable[..., str]] = {
    "given": lambda *places: "given" + "".join(f"[{place}]" for place in places),
    "call": lambda function, *arguments: f"{function}({', '.join(arguments)})",
    "require": "if not {}: return {}".format,
    "tuple": lambda *items: f"({', '.join(items)},)",
    "max": "{0} if {0} > {1} else {1}".format,
    "getitem": "{}[{}]".format,
    "ceil_divide": "-(-{} // {})".format,
    **{sign: lambda *terms, sign=sign: f" {sign} ".join(terms) for sign in _SIGNS},
}

# The functions that are written out in place, which is several times quicker than calling them.
_INLINED: dict[Callable[..., Any], str] = {
    _tuple: "tuple",
    max: "max",
    operator.add: "+",
    operator.and_: "&",
    operator.or_: "|",
    operator.getitem: "getitem",
    operator.eq: "==",
    operator.ge: ">=",
    operator.ne: "!=",
    operator.lt: "<",
    ceil_divide: "ceil_divide",
}
