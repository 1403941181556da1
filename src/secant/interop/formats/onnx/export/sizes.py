"""Symbolic sizes for export. Unlike a jitted function, a file cannot be traced again when a guard fails.

So a dynamic dimension may be any size from 0 up, `min` of two sizes stays symbolic, and each guard is of two kinds:

- A requirement is what an op needs of its operands. It only narrows the set of valid sizes.
- A choice is a branch that Python took on a size. It must go the same way at every size that is valid at that point.

A choice is evaluated at many sample sizes, and export fails if one of them goes the other way. Otherwise it is proved,
or else the file checks it as it runs. The file also checks a choice that differs only for an empty input.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from secant.base.sizes import Atom, Guard, Size, Symbolic, hint, larger, product, scaled, smaller, structural_key
from secant.core.observing import Origin, current_origin
from secant.interop.formats.onnx.export.proofs import is_never_negative
from secant.interop.runtime.export_scope import Exporter, ExportScope

TRIED = 2**16  # combinations of sizes at which a guard is examined
EVERY_SIZE_TO = 4096  # each of these is tried for all the dynamic dimensions at once
WITH_ZEROS = 2**10  # the last combinations, in which some dynamic dimensions are 0
MOST_ELEMENTS = 2**30  # the product of the sizes in one combination
MOST_FOUND = 2**20  # the largest data-dependent size that is tried
MIRRORED = str.maketrans("<>", "><")


class Assumption(NamedTuple):
    guard: Guard
    origin: Origin | None

    def breach(self) -> Size:
        """A size that is 0 exactly where this holds."""
        size, relation, outcome, _ = self.guard
        if relation is operator.ge:
            return smaller(size if outcome else -size - 1, 0)
        return size if outcome else smaller(larger(size, -size) - 1, 0)

    def __str__(self) -> str:
        size, relation, outcome, _ = self.guard
        left = size.scope.polynomial({term: factor for term, factor in size.terms.items() if factor > 0})
        sign = {operator.eq: ("!=", "=="), operator.ge: ("<", ">=")}[relation][outcome]
        if isinstance(left, Symbolic):
            return f"{left!r} {sign} {left - size!r}"
        return f"{left - size!r} {sign.translate(MIRRORED)} {left}"


class FileScope(ExportScope):
    def __init__(self, exporter: Exporter | None = None) -> None:
        super().__init__(exporter)
        self.names: list[str] = []  # of the dynamic dimensions, which are the first atoms
        self.minima: dict[int, tuple[Size, Size]] = {}  # by the number of the atom
        self.data_dependent: set[int] = set()  # the numbers of the atoms that depend on data
        self.requirements: dict[Any, Assumption] = {}
        self.choices: list[Assumption] = []  # those that would have gone the other way at some valid size
        self.unproved: dict[Any, tuple[Assumption, Size]] = {}  # the others that lack a proof, with their breach
        self.seeding_nodes = 0  # how many there are, for random draws
        self._is_valid = np.ones(TRIED, bool)
        self._invariant: set[Any] = set()
        self._minimum_of: dict[Any, Size] = {}

    def dynamic_dim(self, name: str, hint: int) -> Size:
        self.names.append(name)
        return self._new_atom(Atom(name, hint, least=0))

    def data_dependent_size(self, hint: int) -> Size:
        """A size that only the running file knows. A node of `onnx_defines` says where it finds it."""
        self.data_dependent.add(len(self.atoms))
        return self._new_atom(Atom(f"found_{len(self.data_dependent)}", hint, least=0))

    def data_dependent_atoms(self, size: Size) -> set[int]:
        """The data-dependent sizes that a size is made of."""
        atoms = {index for term in getattr(size, "terms", ()) for index in term} if self.data_dependent else set()
        parts = (part for index in atoms for part in self.atoms[index].parts or self.minima.get(index, ()))
        return (atoms & self.data_dependent).union(*map(self.data_dependent_atoms, parts))

    def assume(self, size: Symbolic, relation: Callable[[Any, Any], Any], is_required: bool) -> bool:
        outcome = super().assume(size, relation, is_required)
        key = id(size), relation
        assumption = Assumption(self.guards[key], current_origin())
        if not (is_required and outcome):
            if self._differs(size, relation, slice(-WITH_ZEROS)):
                self.choices.append(assumption)
            elif key not in self.unproved and not self._is_proved(assumption.guard, self._facts()):
                self._leave_to_file(assumption)
        elif key not in self.requirements and not self.data_dependent_atoms(size):  # those cannot be checked here
            self.requirements[key] = assumption
            self._is_valid = self._is_valid & relation(self.tried(size), 0)  # a new one, for `undoing`
            self._rule_out_zeros(assumption.guard)
        return outcome

    def _leave_to_file(self, assumption: Assumption) -> None:
        size, relation, *_ = assumption.guard
        if self.data_dependent_atoms(size):  # the file's check reads only the shapes of its inputs
            self.choices.append(assumption)
        else:
            self.unproved[id(size), relation] = assumption, assumption.breach()  # before it is taken for granted
            self._rule_out_zeros(assumption.guard)

    def _rule_out_zeros(self, guard: Guard) -> None:
        """Raise a dynamic dimension's lower bound to 1 if the guard alone rules out 0. Proofs then use that."""
        for index in range(len(self.names)):
            at_zero = self._at_zero(guard.size, index)
            if at_zero is not None and guard.relation(at_zero, 0) != guard.outcome:
                self.atoms[index] = self.atoms[index]._replace(least=1)
                self._is_valid = self._is_valid & (self.tried(self.polynomial({(index,): 1})) > 0)

    def _at_zero(self, size: Size, dim: int) -> Any:
        """The size's value where one dynamic dimension is 0, or None if that depends on the others."""
        if not isinstance(size, Symbolic):
            return size
        total = 0
        for term, factor in size.terms.items():
            values = [self._atom_at_zero(index, dim) for index in term]
            if 0 not in values and None in values:
                return None
            total += 0 if 0 in values else factor * product(values)
        return total

    def _atom_at_zero(self, index: int, dim: int) -> Any:
        atom = self.atoms[index]
        parts = [self._at_zero(part, dim) for part in atom.parts or self.minima.get(index, ())]
        if not parts or None in parts or (atom.quotient_of and not parts[1]):
            return 0 if index == dim else None
        return (operator.floordiv if atom.quotient_of else scaled if atom.scaled_from else min)(*parts)

    def _facts(self) -> list[Size]:
        """Sizes that are never negative in a valid call."""
        guards = [each.guard for each in self.requirements.values()]
        return [guard.size for guard in guards] + [-guard.size for guard in guards if guard.relation is operator.eq]

    def _is_proved(self, guard: Guard, facts: Sequence[Size] = ()) -> bool:
        size = guard.size
        if not guard.outcome:
            claims = [size - 1 if size.hint > 0 else -size - 1]
        else:
            claims = [size, -size] if guard.relation is operator.eq else [size]
        return all(is_never_negative(claim, self.minima, facts) for claim in claims)

    def undoing(self) -> Callable[[], None]:
        """A function that takes back everything that is assumed from now on."""
        counts = [(assumed, len(assumed)) for assumed in (self.guards, self.requirements, self.unproved)]
        choices, is_valid, dims = len(self.choices), self._is_valid, self.atoms[: len(self.names)]

        def undo() -> None:
            for assumed, count in counts:
                for key in list(assumed)[count:]:
                    del assumed[key]
            del self.choices[choices:]
            self.atoms[: len(dims)] = dims
            self._is_valid, self._invariant = is_valid, set()

        return undo

    def is_undecided(self, size: Symbolic, relation: Callable[[Any, Any], Any]) -> bool:
        return self._differs(size, relation, slice(None))

    def _differs(self, size: Symbolic, relation: Callable[[Any, Any], Any], among: slice) -> bool:
        key = id(size), relation, among.stop
        if key in self._invariant:
            return False
        found = self.tried(size)[among][self._is_valid[among]]
        passes_zero = relation is operator.eq and found.min() < 0 < found.max()  # perhaps between two that we try
        if passes_zero or np.any(relation(found, 0) != relation(size.hint, 0)):
            return True
        self._invariant.add(key)
        return False

    def smaller(self, first: Symbolic, second: Size) -> Size:
        key = structural_key((first, second))
        if key not in self._minimum_of:
            if is_never_negative(second - first, self.minima):
                return first
            if is_never_negative(first - second, self.minima):
                return second
            least = min(map(self._least, (first, second)))
            self.minima[len(self.atoms)] = first, second
            atom = Atom(f"min({first!r}, {second!r})", min(hint(first), hint(second)), least)
            self._minimum_of[key] = self._new_atom(atom)
        return self._minimum_of[key]

    def _least(self, size: Size) -> float:
        seen = int(np.min(np.broadcast_to(self.tried(size), TRIED)[self._is_valid]))
        return seen if seen >= 0 and is_never_negative(size - seen, self.minima) else -np.inf

    def is_small(self, size: Symbolic) -> bool:
        """ONNX broadcasts by itself, so a size that is only sometimes 1 needs no guard."""
        return size.hint < 2

    def _evaluator(self, values: Sequence[Any]) -> Callable[[Size], Any]:
        """As `assign`, for an array of floats for each dynamic dimension."""

        @functools.cache
        def atom(index: int) -> Any:
            if index in self.data_dependent:
                counts = np.floor(MOST_FOUND ** np.random.default_rng(index).random(TRIED)) - 1
                return np.concatenate([[self.atoms[index].hint], counts[1:]])
            if index in self.minima:
                return np.minimum(*map(evaluate, self.minima[index]))
            if parts := self.atoms[index].scaled_from:
                return np.floor(evaluate(parts[0]).astype(type(parts[1])) * parts[1]).astype(float)
            quotient_of = self.atoms[index].quotient_of
            return np.floor_divide(*map(evaluate, quotient_of)) if quotient_of else values[index]

        def evaluate(size: Size) -> Any:
            if not isinstance(size, Symbolic):
                return size
            return sum(float(factor) * product(map(atom, term)) for term, factor in size.terms.items())

        return evaluate

    def broken_choice(self) -> Assumption | None:
        return next(iter(self.choices), None)

    def mended_hint(self) -> dict[str, int]:
        """A new hint for one dynamic dimension that would satisfy the equality that failed last, or nothing."""
        if not self.choices or self.choices[-1].guard[1:3] != (operator.eq, False):
            return {}
        difference = self.choices[-1].guard.size
        for index, name in enumerate(self.names):
            if factor := difference.terms.get((index,)):
                change, rest = divmod(difference.hint, factor)
                if not rest and self.atoms[index].hint - change >= 2:
                    return {name: self.atoms[index].hint - change}
        return {}

    def equalities(self) -> list[Assumption]:
        """What ops took to be equal, and may not be so at every size."""
        required = self.requirements.values()
        return [each for each in required if each.guard.relation is operator.eq and not self._is_proved(each.guard)]

    def _new_atom(self, atom: Atom) -> Size:
        self.atoms.append(atom)
        return self.polynomial({(len(self.atoms) - 1,): 1})

    def tried(self, size: Size) -> Any:
        with np.errstate(all="ignore"):
            return self._at_combinations(size)

    @functools.cached_property
    def _at_combinations(self) -> Callable[[Size], Any]:
        """Sizes of every order of magnitude, small ones most densely. The first combination is the hints.

        They are floats, since a polynomial of them must not wrap round.
        """
        rng, count = np.random.default_rng(0), len(self.names)
        hints = np.array([atom.hint for atom in self.atoms[:count]], np.int64)[:, None]
        shares = rng.dirichlet(np.ones(count), TRIED).T * rng.uniform(0, 1, TRIED)
        sizes = np.where(rng.random(shares.shape) < 1 / (count + 1), hints, MOST_ELEMENTS**shares).round()
        sizes[:, :1] = hints
        sizes[:, 1 : EVERY_SIZE_TO + 1] = np.arange(1, EVERY_SIZE_TO + 1)
        sizes[:, -WITH_ZEROS:] *= rng.random((count, WITH_ZEROS)) > 1 / (count + 1)
        return self._evaluator(list(sizes))


def can_be_zero(size: Size) -> bool:
    """Whether it can be so though no input is empty."""
    if isinstance(size, Symbolic) and isinstance(size.scope, FileScope):
        return bool(np.any(size.scope.tried(size)[:-WITH_ZEROS] <= 0))
    return size == 0
