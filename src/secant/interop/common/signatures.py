"""Choosing among the entry points of a model that has several."""

from collections.abc import Sequence

from secant.base.errors import ArgumentError

DEFAULT_SIGNATURE = "serving_default"


def chosen_signature(signatures: Sequence[str], wanted: str | None, label: str) -> str:
    name = wanted if wanted is not None else signatures[0] if len(signatures) == 1 else DEFAULT_SIGNATURE
    if name not in signatures:
        options = " or ".join(f"signature={option!r}" for option in signatures)
        advice = f"Pass {options}." if options else "It has none, so leave signature= out."
        raise ArgumentError(f"load: {label} has no signature {name!r}. {advice}")
    return name
