"""Checking the numbers that set up an optimizer or a schedule."""

import math
import numbers
from typing import Any

from secant.base.errors import ArgumentError, DTypeError
from secant.ops.arguments import as_int, plain


def setting(owner: object, name: str, number: Any, *, below: float = math.inf, positive: bool = False) -> float:
    """A number from 0 up to a limit, which it may not reach."""
    number, where = plain(number), f"{type(owner).__name__}: {name}"
    if not isinstance(number, numbers.Real):
        advice = " Pass a schedule as schedule=." if callable(number) else ""
        raise DTypeError(f"{where} must be a number, not {type(number).__name__}.{advice}")
    if not 0 <= float(number) < below or (positive and not number):
        least, most = "more than 0" if positive else "0 or more", "finite" if below == math.inf else f"below {below}"
        raise ArgumentError(f"{where} must be {least} and {most}, not {number}.")
    return float(number)


def whole(owner: object, name: str, number: Any, least: int = 1) -> int:
    return as_int(number, f"{type(owner).__name__}: {name}", least)
