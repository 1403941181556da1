"""Finding softmax(scoring(query @ key.mT)) @ value in float32, where nothing else reads the scores.

The scoring may scale, softcap, add biases and fill by masks, as far as the composite can say the same. After the
softmax, whole rows may be zeroed, or NaNs replaced by zeros. Reshapes may regroup the leading axes anywhere, so each
operand has a frame: the shape of the rows that it broadcasts against.
"""

import math
from typing import NamedTuple

import numpy as np

from secant.base.dtypes import float32, int64
from secant.base.sizes import Shape, Size, exact_quotient, hint, is_one, must_equal, product, same, same_shape
from secant.compiler.passes.matching import Matching
from secant.compiler.views import VIEW_RULES, View
from secant.composites.attention import Operands, Options, fold_batch, fused_attention
from secant.core.graph import Node, Var
from secant.core.value import Value
from secant.interpreters.staging import from_sizes
from secant.primitives.elementwise import isnan, select
from secant.primitives.matmul import swap_last
from secant.primitives.rules import broadcast_to, reshape_to

LONGEST_CHAIN = 12  # of nodes between the two matmuls, or in a causal mask
SCORING = ("multiply", "divide", "add", "subtract", "tanh", "where")
LARGEST_FACTOR = 2.0**20  # so that moving it across a matmul cannot overflow where the graph does not


class _Link(NamedTuple):
    """A node between the matmuls, and which of its operands comes from the first."""

    node: Node
    place: int


def lifted_attention(matching: Matching, result: Var) -> Value | None:
    last = matching.maker(result, "matmul")
    if not last or not result.dtype == last.inputs[0].dtype == float32:
        return None
    chain = _chain(matching, last.inputs[0], LONGEST_CHAIN, is_scores=False)
    if not chain or not hint(result.size * last.inputs[0].size * chain[0].node.inputs[0].size):
        return None
    first, links = chain[0].node, chain[1:]
    regroups = any(link.node.primitive.name == "reshape" for link in links)
    frames = (first.outputs[0].shape[:-1] if regroups else result.shape[:-1]), result.shape[:-1]
    if not _equal(*map(product, frames)):
        return None
    masked = (link.node.outputs[0].shape[:-1] for link in links if regroups and _has_mask(matching, link))
    frame = next(masked, frames[0])
    (query, query_factor), (key, key_factor) = (_unscaled(matching, var) for var in first.inputs)
    pair = _keys_and_values(matching, key, last.inputs[1], frames, frame)
    scoring = _Scoring(matching, frame, regroups, query_factor * key_factor)
    scoring.query = scoring.in_frame(broadcast_to(matching.value(query), (*frames[0], query.shape[-1])), frames[0])
    return scoring.applied(*pair) if pair and all(map(scoring.take, links)) else None


def _equal(first: Size, second: Size) -> bool:
    """If they are equal now, that becomes a guard."""
    return hint(first) == hint(second) and must_equal(first, second)


def _chain(matching: Matching, var: Var, most: int, is_scores: bool) -> list[_Link] | None:
    """The nodes from the first matmul through the softmax to this value."""
    node = matching.maker(var, *(("matmul", *SCORING) if is_scores else ("softmax", "where")), "reshape")
    if not node or not most or not matching.has_one_use(var):
        return None
    if node.primitive.name == "matmul":
        return [_Link(node, 0)] if node.inputs[0].dtype == float32 else None
    if node.primitive.name == "softmax" and node.params["axis"] != var.ndim - 1:
        return None
    is_scores |= node.primitive.name == "softmax"
    for place, source in enumerate(node.inputs):
        keeps_keys = (
            source.dtype == float32 and min(source.ndim, var.ndim) > 1 and same(source.shape[-1], var.shape[-1])
        )
        if keeps_keys and (before := _chain(matching, source, most - 1, is_scores)):
            return [*before, _Link(node, place)]
    return None


def _has_mask(matching: Matching, link: _Link) -> bool:
    others = (var for place, var in enumerate(link.node.inputs) if place != link.place)
    return any(not is_one(var.size) and not matching.maker(var, "isnan") for var in others)


def _factor(matching: Matching, node: Node, place: int) -> float | None:
    """The constant that a multiply or a divide scales this operand by."""
    number, divides = matching.number(node.inputs[1 - place]), node.primitive.name == "divide"
    if number is None or (divides and place) or not 1 / LARGEST_FACTOR < abs(number) < LARGEST_FACTOR:
        return None
    return 1 / number if divides else number


def _unscaled(matching: Matching, var: Var) -> tuple[Var, float]:
    node = matching.maker(var, "multiply", "divide")
    for place, source in enumerate(node.inputs if node else ()):
        if node and same_shape(source.shape, var.shape) and (factor := _factor(matching, node, place)):
            return source, factor
    return var, 1.0


def _keys_and_values(
    matching: Matching, transposed_key: Var, value: Var, frames: tuple[Shape, Shape], frame: Shape
) -> tuple[Value, Value] | None:
    """As (batch, kv_heads, keys, features). `frames` are those of the two matmuls."""
    *batch, heads = frame[:-1] or (1,)
    key = _before_transpose(matching, transposed_key)
    pair = [matching.value(key) if key else swap_last(matching.value(transposed_key)), matching.value(value)]
    if all(same_shape(own, frame) for own in frames):
        sources = [key and _before_repeat(matching, key, frame), _before_repeat(matching, value, frame)]
        if sources[0] and sources[1] and same(sources[0].shape[1], sources[1].shape[1]):
            return sources[0], sources[1]
        kv_heads = 1 if all(is_one(size) for x in pair for size in x.shape[-3:-2]) else heads
        k, v = (fold_batch(broadcast_to(x, (*batch, kv_heads, *x.shape[-2:])), tuple(batch)) for x in pair)
        return k, v
    # The rows of a matmul are the queries of several heads.
    group = exact_quotient(frames[0][-1], frame[-1])
    groups = None if group is None else exact_quotient(heads, group)
    if groups is None and same_shape(frames[0][:-2], tuple(batch)) and len(frames[0]) > 1:
        groups = None if hint(heads) % hint(frames[0][-2]) else frames[0][-2]  # the composite guards that it divides
    if groups is None or not _equal(frames[0][-1], frames[1][-1]):
        return None
    k, v = (
        reshape_to(broadcast_to(x, (*own[:-1], *x.shape[-2:])), (product(batch), groups, *x.shape[-2:]))
        for x, own in zip(pair, frames)
    )
    return k, v


def _before_transpose(matching: Matching, var: Var) -> Var | None:
    """The value that has the last two axes swapped. PyTorch's exporter merges the others around that."""
    splitting = matching.maker(var, "reshape")
    inner = splitting.inputs[0] if splitting else var
    swap = matching.maker(inner, "transpose")
    if not swap or swap.params["axes"] != (*range(inner.ndim - 2), inner.ndim - 1, inner.ndim - 2):
        return None
    merging = matching.maker(swap.inputs[0], "reshape") if splitting else None
    source = (merging or swap).inputs[0]
    fits = same_shape(source.shape, (*var.shape[:-2], var.shape[-1], var.shape[-2]))
    return source if fits and same_shape(inner.shape[-2:], var.shape[-2:]) else None


def _before_repeat(matching: Matching, var: Var, frame: Shape) -> Value | None:
    """Keys or values before each head was repeated for its group, by a broadcast and a reshape."""
    merging = matching.maker(var, "reshape") if var.ndim == 4 and same_shape(var.shape[:2], frame[:-1]) else None
    repeat = merging and matching.maker(merging.inputs[0], "broadcast")
    if not repeat or repeat.outputs[0].ndim != 5:
        return None
    (source,), groups = repeat.inputs, repeat.outputs[0].shape[1]
    fits = same_shape(source.shape, (var.shape[0], groups, 1, *var.shape[2:]))
    fits = fits and same(groups * repeat.outputs[0].shape[2], var.shape[1])
    return reshape_to(matching.value(source), (var.shape[0], groups, *var.shape[2:])) if fits else None


class _Scoring:
    """The composite's arguments, gathered from the chain one node at a time."""

    query: Value

    def __init__(self, matching: Matching, frame: Shape, regroups: bool, scale: float) -> None:
        self.matching, self.frame, self.regroups = matching, frame, regroups
        self.options = Options(scale, zero_empty_rows=False)
        self.mask: Value | None = None
        self.bias: Value | None = None
        self.query_start: Size | None = None
        self.kept_rows: Value | None = None
        self.is_normalized = self.clears_nans = False

    def in_frame(self, x: Value, own: Shape) -> Value:
        if not self.regroups or same_shape(own, self.frame):
            return x
        width = x.shape[-1] if x.ndim else 1
        return reshape_to(broadcast_to(x, (*own, width)), (*self.frame, width))

    def operand(self, link: _Link, place: int) -> Value:
        var = link.node.inputs[place]
        while stretch := self.matching.maker(var, "broadcast"):
            (var,) = stretch.inputs
        return self.in_frame(self.matching.value(var), link.node.outputs[0].shape[:-1])

    def take(self, link: _Link) -> bool:
        """False if the composite cannot say what the node does."""
        match link.node.primitive.name:
            case "multiply" | "divide":
                return self._scale(link)
            case "add" | "subtract":
                return self._add(link)
            case "where":
                return self._zero(link) if self.is_normalized else self._fill(link)
            case "tanh":
                was_plain, self.options = self._is_plain, self.options._replace(softcap=1.0)
                return was_plain
            case "softmax":
                self.is_normalized = True
        return True

    @property
    def _is_plain(self) -> bool:
        return not (self.mask or self.bias or self.options.softcap or self.options.has_window)

    def _scale(self, link: _Link) -> bool:
        options, factor = self.options, _factor(self.matching, *link)
        if factor is None:  # a factor for whole rows, such as a learnt temperature, goes to the query
            other, divides = self.operand(link, 1 - link.place), link.node.primitive.name == "divide"
            if not self._is_plain or (divides and link.place) or not all(map(is_one, other.shape[-1:])):
                return False
            self.query = self.query / other if divides else self.query * other
            return True
        with np.errstate(over="ignore"):
            fill = float(np.float32(options.mask_fill * factor)) if self.mask else options.mask_fill
        softcap = options.softcap and options.softcap * factor
        self.options = options._replace(scale=options.scale * factor, softcap=softcap, mask_fill=fill)
        # Scaling a bias apart from the scores would change how much of them a huge one rounds away.
        return not self.bias and (factor > 0 or not options.has_window)

    def _add(self, link: _Link) -> bool:
        subtracts, other = link.node.primitive.name == "subtract", link.node.inputs[1 - link.place]
        choice = None if subtracts else self.matching.maker(other, "where")
        numbers = [self.matching.number(var) for var in choice.inputs[1:]] if choice else []
        hides = numbers in ([0, -math.inf], [-math.inf, 0])
        if choice and hides and self._as_causal(link, choice.inputs[0], shows=numbers[0] == 0):
            return True
        follows_mask = bool(self.mask) and self.options.mask_fill != -math.inf
        if (subtracts and link.place) or (self.bias and follows_mask != self.options.bias_after_mask):
            return False
        bias = self.operand(link, 1 - link.place)
        bias = -bias if subtracts else bias
        self.bias = self.bias + bias if self.bias else bias
        self.options = self.options._replace(bias_after_mask=follows_mask)
        return True

    def _fill(self, link: _Link) -> bool:
        fill, shows = self.matching.number(link.node.inputs[3 - link.place]), link.place == 1
        if fill is None or math.isnan(fill) or self.matching.maker(link.node.inputs[0], "isnan"):
            return False
        if fill == -math.inf and self._as_causal(link, link.node.inputs[0], shows):
            return True
        if self.mask and (fill != self.options.mask_fill or self.options.bias_after_mask):
            return False
        mask = self.operand(link, 0) if shows else ~self.operand(link, 0)
        self.mask, self.options = self.mask & mask if self.mask else mask, self.options._replace(mask_fill=fill)
        return fill == -math.inf or not self.options.has_window

    def _as_causal(self, link: _Link, condition: Var, shows: bool) -> bool:
        """Take a mask that compares positions as a window, so that it is never stored. `shows` is the visible bool."""
        shape = link.node.outputs[0].shape
        margin = _margin(self.matching, condition, LONGEST_CHAIN) if same_shape(shape[:-1], self.frame) else None
        if margin is None or self.options.has_window:
            return False
        offset, by_query, by_key = margin if shows else _negated(margin)
        if not (same(by_query, 1) and same(by_key, -1)):
            return False
        self.query_start, self.options = offset, self.options._replace(window=(None, 0))
        return True

    def _zero(self, link: _Link) -> bool:
        condition, weights = link.node.inputs[0], link.node.inputs[link.place]
        if self.matching.number(link.node.inputs[3 - link.place]) != 0:
            return False
        if test := self.matching.maker(condition, "isnan"):
            self.clears_nans = True
            return link.place == 2 and test.inputs[0] is weights
        kept = self.operand(link, 0) if link.place == 1 else ~self.operand(link, 0)
        self.kept_rows = self.kept_rows & kept if self.kept_rows else kept
        return all(map(is_one, kept.shape[-1:]))

    def applied(self, key: Value, value: Value) -> Value:
        batch = self.frame[:-2]

        def folded(x: Value | None) -> Value | None:
            return x and fold_batch(x, batch, may_broadcast=True)

        start = None if self.query_start is None else reshape_to(from_sizes(self.query_start), (1, 1, 1, 1))
        x = Operands(fold_batch(self.query, batch), key, value, folded(self.mask), folded(self.bias), query_start=start)
        output, _, log_sum = fused_attention(x, self.options._replace(zero_empty_rows=self.clears_nans))
        output = select(isnan(log_sum), 0, output) if self.clears_nans else output
        return select(kept, output, 0) if (kept := folded(self.kept_rows)) else output


_Linear = tuple[Size, Size, Size]  # offset + by_query * query + by_key * key, of the positions along the last two axes


def _negated(margin: _Linear) -> _Linear:
    return -margin[0] - 1, -margin[1], -margin[2]


def _margin(matching: Matching, condition: Var, most: int) -> _Linear | None:
    """A function of the positions that is 0 or more exactly where the condition holds."""
    node = matching.maker(condition, "less", "less_equal", "bitwise_invert", "broadcast", "reshape")
    if not node or not most:
        return None
    if len(node.inputs) == 1:
        (source,) = node.inputs
        keeps_axes = node.primitive.name != "reshape" or same_shape(source.shape[-2:], condition.shape[-2:])
        margin = _margin(matching, source, most - 1) if keeps_axes else None
        return _negated(margin) if margin and node.primitive.name == "bitwise_invert" else margin
    low, high = (_linear(matching, var, most - 1) for var in node.inputs)
    if not low or not high:
        return None
    return high[0] - low[0] - (node.primitive.name == "less"), high[1] - low[1], high[2] - low[2]


def _linear(matching: Matching, var: Var, most: int) -> _Linear | None:
    if var.dtype != int64 or not most:
        return None
    if (number := matching.number(var)) is not None:
        return (number, 0, 0) if abs(number) < 2**32 else None
    if node := matching.maker(var, "add", "subtract"):
        left, right = (_linear(matching, x, most - 1) for x in node.inputs)
        sign = 1 if node.primitive.name == "add" else -1
        return left and right and (left[0] + sign * right[0], left[1] + sign * right[1], left[2] + sign * right[2])
    if not (view := _counting_view(matching, var)):
        return None
    *outer, by_query, by_key = view.broadcast((1, 1, *view.shape)).strides
    return (view.offset, by_query, by_key) if all(same(stride, 0) for stride in outer) else None


def _counting_view(matching: Matching, var: Var) -> View | None:
    """Of an iota, whose elements are its offsets."""
    node = matching.maker(var, "iota", "reshape", "broadcast", "slice", "transpose")
    sources = [_counting_view(matching, source) for source in node.inputs] if node else []
    return VIEW_RULES[node.primitive.name](*sources, **node.params) if node and all(sources) else None
