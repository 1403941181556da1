"""What the matchers of `lifting.py` ask about a graph."""

from collections.abc import Mapping, Sequence
from typing import Any

from secant.compiler.placement import viewed
from secant.compiler.rewriting import uniform_number
from secant.core.graph import Node, Var
from secant.core.registry import registrations
from secant.core.value import Value
from secant.interpreters.staging import Staged, Staging


class Matching:
    def __init__(self, staging: Staging, readers: Mapping[Var, Sequence[Node | None]] | None = None) -> None:
        """Among the `readers` of a value, None is the graph's caller. They are not known while a trace goes on."""
        self._staging, self._readers = staging, readers
        self._customized = {registration.name for registration in registrations}
        self.values: dict[Var, Value] = {}  # of the variables that are not the staging's own

    def maker(self, var: Var, *names: str) -> Node | None:
        """The node that gives a value, if it is one of these ops. One with a user's kernel or rule must stay."""
        node = var.node
        return node if node and node.primitive.name in names and node.primitive.name not in self._customized else None

    def value(self, var: Var) -> Value:
        """For building the replacement."""
        return self.values.get(var) or Staged(self._staging, var.type, var, var.constant)

    def number(self, var: Var) -> Any:
        """The number in every element, if the value is such a constant. Else None."""
        return uniform_number(self.value(viewed(var)))

    def has_one_use(self, var: Var) -> bool:
        """As far as is known. where(isnan(x), 0, x), by which PyTorch clears fully masked rows, counts as one."""
        if (readers := self._readers) is None:
            return True
        *tests, last = readers[var]
        return all(test and test.primitive.name == "isnan" and readers[test.outputs[0]] == [last] for test in tests)
