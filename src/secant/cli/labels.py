"""The best classes of a classifier's output, by name."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from secant.base.errors import ArgumentError
from secant.interop import Model


def read_labels(path: Path) -> list[str]:
    """A label on each line, or in JSON a list, a dict by number, or the config of a transformers model."""
    try:
        if path.suffix.lower() != ".json":
            content = path.read_bytes()
            encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
            return [line.strip() for line in content.decode(encoding).rstrip().splitlines()]
        found: Any = json.loads(path.read_bytes())
        found = found.get("id2label", found.get("labels", found)) if isinstance(found, dict) else found
        return [str(found[str(n) if isinstance(found, dict) else n]) for n in range(len(found))]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ArgumentError(
            f"the labels in {path} cannot be read: {error}. Give UTF-8 text with one on each line, or a JSON list."
        ) from error


def labels_by_output(
    model: Model, outputs: Mapping[str, np.ndarray], given: Sequence[str] | None, numbers_classes: bool
) -> dict[str, Sequence[Any]]:
    """Only for the outputs that are one row of scores. With `numbers_classes`, a class without a name has its index."""
    counts = {name: x.size for name, x in outputs.items() if x.dtype.kind in "fiu" and x.size in x.shape and x.size > 1}
    if given is not None and len(given) not in counts.values():
        raise ArgumentError(f"there are {len(given)} labels, but no output is one row of so many scores.")
    found: dict[str, Sequence[Any]] = {}
    for name, count in counts.items():
        known = (given, model.labels.get(name), model.metadata.get("labels"))
        if labels := next((each for each in known if isinstance(each, list) and len(each) == count), None):
            found[name] = labels
        elif numbers_classes and (name in model.logits or "logits" in name):
            found[name] = range(count)
    return found


def best(scores: np.ndarray, labels: Sequence[Any], count: int) -> list[dict[str, Any]]:
    scores = scores.reshape(-1)
    order = np.argsort(-scores.astype(float), kind="stable")[:count].tolist()
    return [{"index": index, "label": str(labels[index]), "score": scores[index]} for index in order]
