"""The Generator, whose methods check their arguments and draw."""

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

from secant.base.dtypes import ALL, INTEGERS, REAL, UNSIGNED, DType, bool_, extremes, float64, int64, uint32, uint64
from secant.base.errors import ArgumentError, DTypeError, Function, ShapeError, raising_as
from secant.base.sizes import Size, hint, hints, must_equal, must_reach, product
from secant.composites.searching import order_of_random_keys
from secant.core.primitive import Composite, common_device
from secant.core.value import Value, constant
from secant.ops._support.arguments import ShapeLike, as_axis, as_choice, as_device, as_flag, as_shape, as_size, possible
from secant.ops._support.call_forms import SETTINGS
from secant.ops._support.conversion import TensorLike, is_scalar, value_of
from secant.ops._support.dispatch_cache import cached
from secant.ops._support.steps import moved_last, size_value, summed
from secant.ops._support.synonyms import taking_synonyms
from secant.ops.linalg.decompositions import cholesky, eigh
from secant.ops.searching import argmax, searchsorted
from secant.ops.sorting import argsort
from secant.primitives.elementwise import isfinite, log, minimum, select
from secant.primitives.indexing import require, take
from secant.primitives.movement import on_device, slice_axis, stop_gradient
from secant.primitives.random import LARGEST_COUNT
from secant.primitives.reductions import cumulative_sum, reduce_max
from secant.primitives.rules import reshape_to
from secant.random import distributions
from secant.random.numpy_order import taking_numpy_order
from secant.random.parameters import (
    dtype_among,
    floats,
    for_counts,
    integer_range,
    is_number,
    probability,
    require_order,
    shape_of_draw,
)
from secant.random.state import State
from secant.tensor import Tensor, lane, wrap


def named_in_errors(method: Function) -> Function:
    return cached(f"random.{method.__name__}", taking_numpy_order(taking_synonyms(method)))


class Generator:
    """A stream of random numbers of your own. Without a seed it starts from the operating system's entropy.

    A distribution takes the result's shape first. Its parameters may be tensors that broadcast to that shape, and with
    a shape of None the result has theirs. The dtype and the device are the parameters' too, unless they are given.
    A call with `size=` has NumPy's order instead: `normal(0, 1, size=3)`.

    >>> sc.random.Generator(7).integers(4, 10)
    Tensor([8, 6, 5, 2], dtype=int64)
    """

    _has_numpy_order = False

    def __init__(self, seed: TensorLike = None) -> None:
        self._state = State(seed)

    @functools.partial(raising_as, "random.seed")
    def seed(self, seed: TensorLike = None) -> None:
        """Start again from a seed, or from fresh entropy. Functions that are already compiled follow.

        >>> sc.random.seed(0)
        >>> first = sc.random.uniform()
        >>> sc.random.seed(0)
        >>> bool(sc.random.uniform() == first)
        True
        """
        self._state.reset(seed)

    def __copy__(self) -> "Generator":
        return copy.deepcopy(self)

    def _draw(
        self, kind: Composite, shape: ShapeLike, parameters: Sequence[Value], dtype: DType, device: str | None
    ) -> Value:
        shape, device = shape_of_draw(shape, [x.shape for x in parameters]), as_device(device)
        functools.reduce(common_device, (x.device for x in parameters), device)  # before the state has moved on
        return kind(on_device(self._state.advance(), device), lane.value, *parameters, shape=shape, dtype=dtype)

    def _floats(self, kind: Composite, shape: ShapeLike, dtype: Any, device: str | None, **named: TensorLike) -> Tensor:
        parameters, dtype = floats(named, dtype)
        return wrap(self._draw(kind, shape, parameters, dtype, device))

    # Floats

    @named_in_errors
    def uniform(
        self,
        shape: ShapeLike = None,
        low: TensorLike = 0.0,
        high: TensorLike = 1.0,
        *,
        dtype: Any = None,
        device: str | None = None,
    ) -> Tensor:
        """Floats from `low` up to `high`, which is never reached.

        >>> sc.random.Generator(0).uniform(3, -1, 1)
        Tensor([-0.6255069 , -0.80817056, -0.6019943 ], dtype=float32)
        """
        require_order(low=low, high=high)
        return self._floats(distributions.uniform, shape, dtype, device, low=low, high=high)

    @named_in_errors
    def normal(
        self,
        shape: ShapeLike = None,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        *,
        dtype: Any = None,
        device: str | None = None,
    ) -> Tensor:
        """Normal numbers with the mean `loc` and the standard deviation `scale`.

        >>> sc.random.Generator(0).normal(3, loc=100, scale=15).round()
        Tensor([ 97., 130., 126.], dtype=float32)
        """
        return self._floats(distributions.normal, shape, dtype, device, loc=loc, scale=scale)

    @named_in_errors
    def truncated_normal(
        self,
        shape: ShapeLike = None,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        lower: TensorLike = -2.0,
        upper: TensorLike = 2.0,
        *,
        dtype: Any = None,
        device: str | None = None,
    ) -> Tensor:
        """Normal numbers that lie from `lower` to `upper` times `scale` away from `loc`. Either may be infinite.

        >>> sc.random.Generator(0).truncated_normal(3, scale=10, lower=0).round()
        Tensor([ 1., 17.,  1.], dtype=float32)
        """
        require_order(lower=lower, upper=upper)
        return self._floats(
            distributions.truncated_normal, shape, dtype, device, loc=loc, scale=scale, lower=lower, upper=upper
        )

    @named_in_errors
    def lognormal(
        self,
        shape: ShapeLike = None,
        mean: TensorLike = 0.0,
        sigma: TensorLike = 1.0,
        *,
        dtype: Any = None,
        device: str | None = None,
    ) -> Tensor:
        """Numbers whose logarithms are normal, with this mean and standard deviation.

        >>> sc.random.Generator(0).lognormal(3, mean=5).round()
        Tensor([ 125., 1128.,  868.], dtype=float32)
        """
        return self._floats(distributions.lognormal, shape, dtype, device, mean=mean, sigma=sigma)

    @named_in_errors
    def exponential(
        self, shape: ShapeLike = None, scale: TensorLike = 1.0, *, dtype: Any = None, device: str | None = None
    ) -> Tensor:
        """Waiting times whose mean is `scale`.

        >>> sc.random.Generator(0).exponential(3, scale=60).round()
        Tensor([  6., 182.,   6.], dtype=float32)
        """
        return self._floats(distributions.exponential, shape, dtype, device, loc=0.0, scale=scale)

    @named_in_errors
    def gumbel(
        self,
        shape: ShapeLike = None,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        *,
        dtype: Any = None,
        device: str | None = None,
    ) -> Tensor:
        """Numbers from Gumbel's distribution of maxima.

        >>> sc.random.Generator(0).gumbel(3, scale=10).round()
        Tensor([ 23., -11.,  23.], dtype=float32)
        """
        return self._floats(distributions.gumbel, shape, dtype, device, loc=loc, scale=scale)

    @named_in_errors
    def laplace(
        self,
        shape: ShapeLike = None,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        *,
        dtype: Any = None,
        device: str | None = None,
    ) -> Tensor:
        """Numbers that lie an exponential distance from `loc`, on either side.

        >>> sc.random.Generator(0).laplace(3, scale=10).round()
        Tensor([-17.,  23., -16.], dtype=float32)
        """
        return self._floats(distributions.laplace, shape, dtype, device, loc=loc, scale=scale)

    @named_in_errors
    def logistic(
        self,
        shape: ShapeLike = None,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        *,
        dtype: Any = None,
        device: str | None = None,
    ) -> Tensor:
        """Numbers whose distribution function is the sigmoid.

        >>> sc.random.Generator(0).logistic(3, scale=10).round()
        Tensor([-23.,  30., -22.], dtype=float32)
        """
        return self._floats(distributions.logistic, shape, dtype, device, loc=loc, scale=scale)

    @named_in_errors
    def cauchy(
        self,
        shape: ShapeLike = None,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        *,
        dtype: Any = None,
        device: str | None = None,
    ) -> Tensor:
        """Numbers from Cauchy's distribution. Half of them lie within `scale` of `loc`.

        >>> sc.random.Generator(0).cauchy(3, scale=10).round()
        Tensor([-33.,  66., -31.], dtype=float32)
        """
        return self._floats(distributions.cauchy, shape, dtype, device, loc=loc, scale=scale)

    @named_in_errors
    def gamma(
        self, shape: ShapeLike, a: TensorLike, scale: TensorLike = 1.0, *, dtype: Any = None, device: str | None = None
    ) -> Tensor:
        """Numbers from the gamma distribution with the concentration `a`. Their mean is `a * scale`.

        >>> sc.random.Generator(0).gamma(3, 2, scale=10).round()
        Tensor([ 9., 43., 20.], dtype=float32)
        """
        return self._floats(distributions.gamma, shape, dtype, device, a=a, scale=scale)

    @named_in_errors
    def chisquare(self, shape: ShapeLike, df: TensorLike, *, dtype: Any = None, device: str | None = None) -> Tensor:
        """Sums of the squares of `df` standard normal numbers.

        >>> sc.random.Generator(0).chisquare(3, 10).round()
        Tensor([ 7., 17., 10.], dtype=float32)
        """
        return self._floats(distributions.chisquare, shape, dtype, device, df=df)

    @named_in_errors
    def standard_t(self, shape: ShapeLike, df: TensorLike, *, dtype: Any = None, device: str | None = None) -> Tensor:
        """Numbers from Student's t distribution with `df` degrees of freedom.

        >>> sc.random.Generator(0).standard_t(3, 2).round()
        Tensor([-0.,  0.,  1.], dtype=float32)
        """
        return self._floats(distributions.standard_t, shape, dtype, device, df=df)

    @named_in_errors
    def beta(
        self, shape: ShapeLike, a: TensorLike, b: TensorLike, *, dtype: Any = None, device: str | None = None
    ) -> Tensor:
        """Numbers between 0 and 1 from the beta distribution. Their mean is a / (a + b).

        >>> sc.random.Generator(0).beta(3, 2, 5).round(2)
        Tensor([0.14, 0.56, 0.38], dtype=float32)
        """
        return self._floats(distributions.beta, shape, dtype, device, a=a, b=b)

    @named_in_errors
    def dirichlet(self, shape: ShapeLike, alpha: TensorLike, *, dtype: Any = None, device: str | None = None) -> Tensor:
        """Proportions that sum to 1, along the last axis of the concentrations `alpha`, which is added to `shape`.

        >>> sc.random.Generator(0).dirichlet(2, [1.0, 1.0, 1.0]).shape
        (2, 3)
        """
        (weights,), dtype = floats({"alpha": alpha}, dtype)
        if not weights.ndim:
            raise ShapeError("alpha must have a concentration for each proportion, but it is a single number.")
        shape = (*shape_of_draw(shape, [weights.shape[:-1]]), weights.shape[-1])
        return wrap(self._draw(distributions.dirichlet, shape, [weights], dtype, device))

    # Integers and bools

    @named_in_errors
    def integers(
        self,
        shape: ShapeLike,
        low: TensorLike,
        high: TensorLike = None,
        *,
        endpoint: bool = False,
        dtype: Any = int64,
        device: str | None = None,
    ) -> Tensor:
        """Integers from `low` up to `high`, which is reached only with `endpoint`. One bound alone is `high`.

        >>> sc.random.Generator(0).integers(5, 1, 6, endpoint=True)
        Tensor([2, 1, 2, 2, 4], dtype=int64)
        """
        dtype = dtype_among(int64 if dtype is None else dtype, INTEGERS)
        low, high = (0, low) if high is None else (low, high)
        ends = integer_range(low, high, as_flag(endpoint, "endpoint"), dtype)
        return wrap(self._draw(distributions.integers, shape, ends, dtype, device))

    @named_in_errors
    def bits(self, shape: ShapeLike = None, *, dtype: Any = uint32, device: str | None = None) -> Tensor:
        """Unsigned integers of which every bit is random.

        >>> sc.random.Generator(0).bits(3, dtype=sc.uint8)
        Tensor([ 18, 161,  52], dtype=uint8)
        """
        dtype = dtype_among(uint32 if dtype is None else dtype, UNSIGNED)
        return wrap(self._draw(distributions.bits, shape, [], dtype, device))

    @named_in_errors
    def bernoulli(
        self, shape: ShapeLike = None, p: TensorLike = 0.5, *, dtype: Any = bool_, device: str | None = None
    ) -> Tensor:
        """True with the probability p, else False.

        >>> sc.random.Generator(0).bernoulli(p=[0.0, 0.5, 1.0])
        Tensor([False,  True,  True], dtype=bool)
        """
        dtype = dtype_among(bool_ if dtype is None else dtype, ALL)
        chance = probability(p)
        drawn = self._draw(distributions.bernoulli, shape, [chance], dtype, device)
        if not is_number(p):
            require((chance >= 0) & (chance <= 1), "p must be from 0 to 1, and not NaN.", "random.bernoulli")
        return wrap(drawn)

    @named_in_errors
    def poisson(
        self, shape: ShapeLike = None, lam: TensorLike = 1.0, *, dtype: Any = int64, device: str | None = None
    ) -> Tensor:
        """Counts of rare events, with the mean `lam`. A count that does not fit the dtype becomes its largest number.

        >>> sc.random.Generator(0).poisson(5, 3)
        Tensor([2, 4, 3, 4, 7], dtype=int64)
        """
        mean = for_counts(lam, "lam", LARGEST_COUNT, "random.poisson")
        dtype = dtype_among(int64 if dtype is None else dtype, REAL)
        return wrap(self._draw(distributions.poisson, shape, [mean], dtype, device))

    @named_in_errors
    def binomial(
        self, shape: ShapeLike, n: TensorLike, p: TensorLike, *, dtype: Any = int64, device: str | None = None
    ) -> Tensor:
        """How many of n trials succeed, if each does with the probability p.

        >>> sc.random.Generator(0).binomial(5, 100, 0.9)
        Tensor([91, 89, 89, 88, 83], dtype=int64)
        """
        trials = for_counts(n, "n", LARGEST_COUNT, "random.binomial", whole=True)
        chance, dtype = for_counts(p, "p", 1, "random.binomial"), dtype_among(int64 if dtype is None else dtype, REAL)
        return wrap(self._draw(distributions.binomial, shape, [trials, chance], dtype, device))

    # Picking from data, which comes first

    @named_in_errors
    def multivariate_normal(
        self, mean: TensorLike, cov: TensorLike, shape: ShapeLike = None, *, method: str = "cholesky", dtype: Any = None
    ) -> Tensor:
        """Normal vectors with this mean and covariance, along an axis that is added to `shape`.

        A singular covariance needs the `method` "eigh".

        >>> sc.random.Generator(0).multivariate_normal([0, 5], [[1, 0.5], [0.5, 1]], 100).shape
        (100, 2)
        """
        (centre, spread), dtype = floats({"the mean": mean, "cov": cov}, dtype)
        if not centre.ndim or spread.ndim < 2 or not must_equal(centre.shape[-1], spread.shape[-1]):
            raise ShapeError(
                f"mean {hints(centre.shape)} must be a vector and cov {hints(spread.shape)} a matrix of its size. The "
                "shape comes after them."
            )
        factor = _square_root(spread, as_choice(method, "method", ("cholesky", "eigh")))
        shape = (*shape_of_draw(shape, [centre.shape[:-1], spread.shape[:-2]]), 1, centre.shape[-1])
        device = common_device(centre.device, spread.device)
        noise = self._floats(distributions.normal, shape, centre.dtype, device, loc=0.0, scale=1.0)
        return ((noise @ factor.mT)[..., 0, :] + centre).astype(dtype)

    @named_in_errors
    def categorical(
        self,
        logits: TensorLike,
        shape: ShapeLike = None,
        axis: int = -1,
        *,
        dtype: Any = int64,
        device: str | None = None,
    ) -> Tensor:
        """Indices along an axis of `logits`, each as likely as their softmax says. A logit of -inf is never picked.

        The other axes of `logits` broadcast to `shape`, so further axes in front ask for several picks from each row.

        >>> sc.random.Generator(0).categorical([[0.0, 0.0, -sc.inf], [-9.0, -9.0, 9.0]], (3, 2))
        Tensor([[0, 2],
                [1, 2],
                [1, 2]], dtype=int64)
        """
        (scores,), _ = floats({"logits": logits}, None)
        scores = moved_last(stop_gradient(scores), [as_axis(axis, scores.ndim)])
        *rows, count = scores.shape
        dtype = dtype_among(int64 if dtype is None else dtype, INTEGERS)
        if not must_reach(count, 1):
            raise ShapeError(f"logits is empty along axis {axis}, so there is nothing to pick.")
        if dtype.itemsize < 8 and count - 1 > extremes(dtype)[1]:
            raise DTypeError(f"the indices of {hint(count)} logits do not fit {dtype}. Use a wider dtype.")
        shape = possible((*shape_of_draw(shape, [tuple(rows)]), count))
        # Beside a large logit the noise would be rounded away.
        peak = reduce_max(scores, axes=(scores.ndim - 1,))
        scores = select(scores.equals(peak), 0, scores - peak)
        noisy = self._draw(distributions.perturbed, shape, [scores], scores.dtype, device)
        require(peak > -math.inf, "a row of logits holds a NaN or only -inf: nothing to pick.", "random.categorical")
        return wrap(argmax(noisy, -1).value.astype(dtype))

    @named_in_errors
    def permutation(self, x: TensorLike, axis: int = 0, *, device: str | None = None) -> Tensor:
        """x shuffled along an axis. An integer n stands for `arange(n)`.

        >>> sc.random.Generator(0).permutation(5)
        Tensor([1, 0, 2, 3, 4], dtype=int64)
        """
        items, axis, count, device = _population(x, "x", axis, device)
        return _picked(items, self._order(count, device), axis)

    @named_in_errors
    def choice(
        self,
        a: TensorLike,
        shape: ShapeLike = (),
        replace: bool = True,
        p: TensorLike = None,
        axis: int = 0,
        *,
        device: str | None = None,
    ) -> Tensor:
        """Picks from `a` along an axis. An integer n stands for `arange(n)`.

        `p` holds a weight for each item, and need not sum to 1. Without `replace`, no item is picked twice.

        >>> sc.random.Generator(0).choice([10, 20, 30], 5, p=[1, 0, 3])
        Tensor([10, 10, 10, 30, 30], dtype=int64)
        """
        items, axis, count, device = _population(a, "a", axis, device)
        shape, replace = as_shape(() if shape is None else shape), as_flag(replace, "replace")
        picks = product(shape)
        if not must_reach(count, 1 if replace else picks) and must_reach(picks, 1):
            advice = "Ask for fewer, or pass replace=True." if hint(count) else "Pass at least one item."
            raise ArgumentError(f"{hint(picks)} picks cannot be made from the {hint(count)} items of a. {advice}")
        weights = None if p is None else _weights(p, count, 1 if replace else picks)
        if not replace:
            return _picked(items, reshape_to(slice_axis(self._order(count, device, weights), 0, 0, picks), shape), axis)
        if weights is None:
            ends = [constant(0, int64), size_value(count - 1)]
            return _picked(items, self._draw(distributions.integers, shape, ends, int64, device), axis)
        totals = cumulative_sum(weights, 0)
        ends = [totals.like(0), reshape_to(slice_axis(totals, 0, count - 1, 1), ())]
        places = searchsorted(totals, self._draw(distributions.uniform, shape, ends, float64, device), "right").value
        return _picked(items, minimum(places, size_value(count - 1)), axis)  # in range even if the check of p failed

    def _order(self, count: Size, device: str | None, weights: Value | None = None) -> Value:
        """A random order of `count` items, in which each comes next with a chance in proportion to its weight."""
        if weights is None:
            return order_of_random_keys(self._draw(distributions.bits, (count,), [], uint64, device))
        noisy = self._draw(distributions.perturbed, (count,), [log(weights)], float64, device)
        return argsort(noisy, descending=True).value


SETTINGS.add(Generator)  # a cached draw belongs to one generator


def _square_root(cov: Value, method: str) -> Tensor:
    if method == "cholesky":
        return cholesky(cov)
    values, vectors = eigh(cov)
    is_valid = values >= -1e-5 * abs(values).max(-1, keepdims=True, initial=0)
    require(is_valid.value, "cov must be positive semidefinite.", "random.multivariate_normal")
    return vectors * values.maximum(0).sqrt()[..., None, :]


def _population(x: TensorLike, name: str, axis: int, device: str | None) -> tuple[Value | None, int, Size, str | None]:
    """The items, or None if only their number was given; their axis; their number; and the device of the draw."""
    items = None if is_scalar(x) else value_of(x, name)
    if items is None or not items.ndim:
        return None, as_axis(axis, 1), as_size(x, name, least=0), device
    axis = as_axis(axis, items.ndim)
    return items, axis, items.shape[axis], common_device(items.device, as_device(device))


def _picked(items: Value | None, indices: Value, axis: int) -> Tensor:
    if items is None:
        return wrap(indices)
    possible((*items.shape[:axis], *indices.shape, *items.shape[axis + 1 :]))
    return wrap(take(items, indices, axis=axis))


def _weights(p: TensorLike, count: Size, least_positive: Size) -> Value:
    (weights,), _ = floats({"p": p}, float64)
    if weights.ndim != 1 or not must_equal(weights.shape[0], count) or not must_reach(count, 1):
        raise ShapeError(f"p must have a weight for each of {hint(count)} items, not the shape {hints(weights.shape)}.")
    weights = stop_gradient(weights)
    is_enough = summed((weights > 0).astype(int64), (0,)) >= size_value(least_positive)
    require(
        (weights >= 0) & isfinite(summed(weights, (0,))) & is_enough,
        "the weights in p must be finite and not negative, and at least one above 0: without replace, one a pick.",
        "random.choice",
    )
    return weights
