"""The table of TensorFlow's ops, and the conventions that many of them share."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from secant import ops
from secant.base import dtypes
from secant.base.dtypes import DType
from secant.base.errors import TraceError
from secant.base.sizes import Size
from secant.interop.common.checks import Item, one_each
from secant.interop.formats.tensorflow.tensors import decoded, encoded
from secant.interop.graph.op_table import Function, OpTable
from secant.interpreters.staging import from_sizes, known_elements
from secant.sparse.rows import TEXT
from secant.tensor import Tensor, wrap

Text: TypeAlias = np.ndarray  # of str

TABLE = OpTable()

# These only repeat the types or the number of a node's inputs, so readers leave them out.
_IMPLIED = """
    Index N S SrcT T TArgs TI T_threshold Ta Taxis Tb Tblock_shape Tcomplex Tcrops Tdim Tidx Tindex Tindices Tk Tlabels
    Tlen Tmultiples Tnumsegments Tpaddings Tparams Tperm Treal Tsegmentids Tshape Tshift Tvalues U shape_type
"""
IMPLIED_ATTRIBUTES = frozenset(_IMPLIED.split())
RESULT_TYPES = {"Ones": "T", "Zeros": "T", "TensorListElementShape": "shape_type"}  # exceptions, which no input tells


def tf_op(*names: str, outputs: int | None = 1) -> Callable[[Function], Function]:
    """Registers a function under each name. TensorFlow has no versions of an op: a changed op has a new name."""

    return TABLE.register(*names, since=1, outputs=outputs)


def pairs(flat: Iterable[Item], count: int, name: str) -> list[tuple[Item, Item]]:
    """The rows of a matrix that has (before, after) for each axis."""
    listed = one_each(flat, 2 * count, name)
    return list(zip(listed[::2], listed[1::2]))


def along(x: Tensor, axis: int, start: Size | None, stop: Size | None) -> Tensor:
    return x[(*[slice(None)] * axis, slice(start, stop))]


def size_tensor(sizes: Any, dtype: DType = dtypes.int64) -> Tensor:
    """Sizes as a tensor, in which those that are symbolic stay so."""
    return wrap(from_sizes(sizes, dtype))


def numbers(x: Tensor) -> np.ndarray:
    """The elements of x, for an op that cannot be compiled. While x is traced this raises, and the op runs eagerly."""
    known = known_elements(x.value) if isinstance(x, Tensor) else x
    if known is None:
        raise TraceError("the op needs the numbers in its input, but they are being traced.")
    return np.asarray(known).astype(x.dtype)


def is_text(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind in "OSTU"


def text_array(texts: list[str]) -> Text:
    try:
        return np.array(texts, TEXT)
    except (UnicodeEncodeError, TypeError):  # NumPy's strings hold no surrogates, and pieces may have joined up
        return np.array([decoded(encoded(text)) for text in texts], object)


def on_strings_too(text_results: slice = slice(None)) -> Callable[[Function], Function]:
    """Lets an op that only moves or compares elements take strings, by running it on their sorted ids.

    The results in `text_results` become strings again. The empty string is 0, so it is what pads.
    """

    def decorate(function: Function) -> Any:
        @functools.wraps(function)
        def run(*inputs: Any, **attributes: Any) -> Any:
            texts = [x for x in inputs if is_text(x)]
            if not texts:
                return function(*inputs, **attributes)
            words = sorted({"", *(word for x in texts for word in x.ravel().tolist())})
            ranks, vocabulary = {word: rank for rank, word in enumerate(words)}, text_array(words)

            def coded(x: Text) -> Tensor:
                return ops.asarray(np.array([ranks[word] for word in x.ravel().tolist()], np.int64).reshape(x.shape))

            found = function(*(coded(x) if is_text(x) else x for x in inputs), **attributes)
            results = [found] if isinstance(found, Tensor) else list(found)
            results[text_results] = [vocabulary[numbers(x), ...] for x in results[text_results]]
            return results[0] if isinstance(found, Tensor) else results

        return run

    return decorate
