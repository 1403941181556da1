"""Parsing the JSON of a model's files."""

import json
from typing import Any

from secant.base.errors import ModelError


def parsed_object(content: bytes | str, label: str) -> dict[str, Any]:
    """`label` names the file in an error."""
    try:
        document = json.loads(content)
    except (RecursionError, ValueError) as error:
        raise ModelError(f"{label} is cut off or damaged: its JSON does not parse ({error}).") from error
    if not isinstance(document, dict):
        raise ModelError(f"{label} is damaged: it holds no JSON object.")
    return document
