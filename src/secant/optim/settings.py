"""Checking the numbers that set up an optimizer or a schedule."""

import math
import numbers
from typing import Any

from secant.base.errors import ArgumentError, DTypeError
from secant.core.cells import Watched
from secant.ops._support.arguments import as_int, plain


def setting(owner: object, name: str, number: Any, *, below: float = math.inf, positive: bool = False) -> float:
    """A number from 0 up to, but not including, a limit."""
    where = f"{type(owner).__name__}: {name}"
    number = _real(number, where)
    if not 0 <= float(number) < below or (positive and not number):
        least, most = "more than 0" if positive else "0 or more", "finite" if below == math.inf else f"below {below}"
        raise ArgumentError(f"{where} must be {least} and {most}, not {number}.")
    return float(number)


def whole(owner: object, name: str, number: Any, least: int = 1) -> int:
    where = f"{type(owner).__name__}: {name}"
    return as_int(_real(number, where), where, least)


def _real(given: Any, where: str) -> Any:
    number = plain(given)
    if isinstance(number, numbers.Real):
        return number
    is_misplaced = callable(number) or isinstance(number, Watched)  # a schedule or an optimizer, not a number
    advice = " Give the schedule to the optimizer: Adam(model, lr, schedule=StepLR(100))." * is_misplaced
    raise DTypeError(f"{where} must be a number, not {type(number).__name__}.{advice}")
