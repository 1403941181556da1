"""Metrics: functions of a model and a batch, whose means `fit` reports beside the loss."""

from collections.abc import Callable, Mapping
from typing import Any

from secant.base.dtypes import int64
from secant.base.errors import ArgumentError, DTypeError, ShapeError
from secant.base.sizes import hints
from secant.base.trees import flatten
from secant.ops.creation import asarray
from secant.tensor import Tensor

Metric = Callable[[Any, Any], Any]
IGNORED_LABEL = -100


def accuracy(model: Any, batch: Any) -> Tensor:
    """The fraction of a batch `(inputs, labels)` whose highest score, along axis 1, is at its label.

    Labels are class numbers, or probabilities of the scores' shape. As in `cross_entropy`, -100 does not count.

    >>> sc.training.accuracy(lambda x: x, (sc.asarray([[0.0, 1.0], [1.0, 0.0]]), sc.asarray([1, 1])))
    Tensor(0.5, dtype=float32)
    """
    advice = "Write your own metric(model, batch), and pass it in metrics."
    if not isinstance(batch, tuple | list) or len(batch) != 2:
        raise ArgumentError(f"accuracy needs batches that are pairs (inputs, labels). {advice}")
    outputs = flatten(model(batch[0]))[0]
    if len(outputs) != 1 or outputs[0].ndim < 2 or outputs[0].shape[1] < 2:
        raise ShapeError(f"accuracy needs one output with a score for each of two or more classes on axis 1. {advice}")
    scores, labels = outputs[0], asarray(batch[1], device=outputs[0].device)
    if labels.ndim == scores.ndim and labels.shape == scores.shape:
        labels = labels.argmax(axis=1)
    predicted = scores.argmax(axis=1)
    if labels.ndim != predicted.ndim or labels.shape != predicted.shape:
        raise ShapeError(f"accuracy: the labels {hints(labels.shape)} do not fit the scores {hints(scores.shape)}.")
    counted = (labels.astype(int64) != IGNORED_LABEL).sum()
    return (predicted == labels).sum() / counted.clip(min=1)


BUILT_IN = {"accuracy": accuracy}


def by_name(metrics: Any) -> dict[str, Metric]:
    """`fit`'s argument as a dict of functions."""
    if isinstance(metrics, Mapping):
        pairs = list(metrics.items())
    else:
        listed = metrics if isinstance(metrics, list | tuple) else [] if metrics is None else [metrics]
        pairs = [(getattr(metric, "__name__", metric), metric) for metric in listed]
    named: dict[str, Any] = {
        name: BUILT_IN.get(metric, metric) if isinstance(metric, str) else metric for name, metric in pairs
    }
    if len(named) < len(pairs) or not all(isinstance(name, str) and callable(f) for name, f in named.items()):
        raise DTypeError(
            f'metrics must be functions of (model, batch) with different names, or "accuracy", not {metrics!r:.80}. '
            'Name them in a dict, as in {"error": function}.'
        )
    return named
