"""What `torch.export` assumed about the inputs' sizes: their ranges, their relations, and the guards of its trace."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from secant.interop.formats.pytorch.expressions import Expression, evaluated, parsed

SYMBOL = re.compile(r"Symbol\('(\w+)'")
ABOUT_LAYOUT = re.compile(r"\.(stride|storage_offset)\(\)|\._base\b")  # no result depends on it


def dimension(size: Any) -> int | str:
    """A size of an input, for its Spec."""
    if "as_expr" not in size:
        return size["as_int"]
    text = size["as_expr"]["expr_str"]
    match = SYMBOL.match(text)
    return match[1] if match else re.sub(r"Symbol\('(\w+)'[^)]*\)|Integer\((-?\d+)\)", r"\1\2", text).replace(" ", "")


def conditions(program: Mapping[str, Any], sizes: Mapping[str, Any]) -> Iterator[tuple[Expression, str]]:
    """Each with its text for a message. `sizes` are the file's, of each input in order."""
    dynamic = [
        (("size", number, axis), f"{name}.shape[{axis}]", size["as_expr"])
        for number, (name, shape) in enumerate(sizes.items())
        for axis, size in enumerate(shape)
        if "as_expr" in size
    ]
    try:
        found = [*_relations(dynamic, program["range_constraints"]), *_guards(program, list(sizes))]
    except ValueError:  # what cannot be checked is known to hold only for the example
        examples = [(size, label, int(given["hint"]["as_int"])) for size, label, given in dynamic]
        found = [(("Eq", size, example), f"{label} == {example}") for size, label, example in examples]
    yield from found


def _relations(dynamic: list[Any], ranges: Mapping[str, Any]) -> Iterator[tuple[Expression, str]]:
    symbols: dict[str, Expression] = {}
    labels: dict[str, str] = {}
    for size, label, given in sorted(dynamic, key=lambda item: not SYMBOL.match(item[2]["expr_str"])):
        text = given["expr_str"]
        name, *others = set(SYMBOL.findall(text)) - symbols.keys() or [None]
        if others:
            raise ValueError(f"{label} has several unknowns")
        if name is not None:  # a dimension is slope * symbol + start
            start, following = (evaluated(parsed(text, {name: number}), ()) for number in (0, 1))
            is_plain = (start, following) == (0, 1)
            symbols[name] = size if is_plain else ("FloorDiv", ("Sub", size, start), following - start)
            labels[name] = label if is_plain else name
        if name is None or not SYMBOL.match(text):
            spelled = dimension({"as_expr": given})
            yield ("Eq", size, parsed(text, symbols)), f"{label} == {labels.get(str(spelled), spelled)}"
    for name, symbol in symbols.items():
        least, most = (ranges.get(name, {}).get(bound) for bound in ("min_val", "max_val"))
        if least is not None and least > 2:  # PyTorch assumes 2 to simplify its trace, and then accepts 0 and 1 too
            yield ("GtE", symbol, int(least)), f"{labels[name]} >= {least}"
        if most is not None:
            yield ("LtE", symbol, int(most)), f"{labels[name]} <= {most}"


def _guards(program: Mapping[str, Any], inputs: list[str]) -> Iterator[tuple[Expression, str]]:
    numbers = {name: number for number, name in enumerate(inputs)}
    for text in program.get("guards_code", ()):
        if not ABOUT_LAYOUT.search(text):
            yield parsed(text, numbers), re.sub(r"L\['(\w+)'\]", r"\1", text).replace(".size()", ".shape")
