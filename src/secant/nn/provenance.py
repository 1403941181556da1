"""What is known of a weight that came from a model file: why it trains or does not, and its names in the source."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from secant.tensor import Tensor


class Reason(enum.Enum):
    """`summary` and `secant inspect` show the values. Saved files hold the names, so those must not change."""

    PARAMETER = "a parameter in the source"
    FOLDED = "folded from a parameter"
    FROZEN = "frozen in the source"
    UNFROZEN = "named in unfreeze"
    BUFFER = "not a parameter in the source"
    NOT_FLOAT = "not floats"
    ASSIGNED = "the graph assigns it"
    SCALE = "a quantization scale"

    WEIGHT = "guessed: a layer's weight"
    TERM = "guessed: a bias or a scale"
    JOINED = "guessed: learned, and concatenated"
    STATISTIC = "guessed: a running statistic"
    EPSILON = "guessed: an epsilon"
    MASK = "guessed: a mask"
    FREQUENCIES = "guessed: position frequencies"
    SINUSOIDS = "guessed: a table of sines and cosines"
    OTHER = "guessed: no layer's weight"

    @property
    def makes_parameter(self) -> bool:
        return self.name in ("PARAMETER", "FOLDED", "FROZEN", "UNFROZEN", "WEIGHT", "TERM", "JOINED")


class Provenance(NamedTuple):
    reason: Reason | None  # None if the file does not say. A loaded weight always has one
    paths: tuple[str, ...] = ()  # its names in the source, such as "encoder.query.weight"
    tied_to: Tensor | None = None  # the weight whose transposed copy this is, and whose gradient it shares


def labelled(name: str, paths: Sequence[str]) -> str:
    """A weight's name, with its first path if that is another."""
    return f"{name} ({paths[0]})" if paths and name not in paths and not name.endswith(f".{paths[0]}") else name
