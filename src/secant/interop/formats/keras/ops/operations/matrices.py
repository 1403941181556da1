"""Linear algebra, segments and top-k in `keras.ops`."""

from typing import Any

from secant import linalg, ops
from secant.base.dtypes import int32
from secant.interop.formats.keras.ops.common import floating, tensorflow_op
from secant.interop.formats.keras.ops.operations.common import operation, operations, sizes_in, tensor
from secant.tensor import Tensor


def _cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    inverse = linalg.inv(ops.triu(factor).mT if upper else ops.tril(factor))
    return inverse.mT @ inverse


def _logdet(x: Tensor) -> Tensor:
    sign, log_size = linalg.slogdet(x)
    return ops.log(sign) + log_size


def _lu_factor(x: Tensor) -> list[Tensor]:
    """Gaussian elimination with partial pivoting. As in TensorFlow, the pivots are the final order of the rows."""
    count = int(x.shape[-1])
    places = ops.arange(count)
    order = ops.broadcast_to(places, x.shape[:-1])
    for k in range(count):
        pivot = k + ops.argmax(ops.abs(x[..., k:, k]), axis=-1, keepdims=True)
        swap = ops.where(places == k, pivot, ops.where(places == pivot, k, places))
        x, order = ops.take_along_axis(x, swap[..., None], axis=-2), ops.take_along_axis(order, swap, axis=-1)
        factors = x[..., k : k + 1] / x[..., k : k + 1, k : k + 1]
        rest = ops.where(places == k, factors, x - factors * x[..., k : k + 1, :])
        x = ops.where((places[:, None] > k) & (places >= k), rest, x)
    return [x, order.astype(int32)]


def _matrix_rank(x: Tensor, tol: float | None = None) -> Tensor:
    return (linalg.matrix_rank(x) if tol is None else ops.sum(linalg.svdvals(x) > tol, axis=-1)).astype(int32)


def _solve(solver: Any, a: Any, b: Any, **options: Any) -> Tensor:
    """A right side with one axis fewer is a vector for each matrix."""
    a, b = floating(tensor(a)), floating(tensor(b))
    return solver(a, b[..., None], **options)[..., 0] if b.ndim == a.ndim - 1 else solver(a, b, **options)


def _register_segments(kind: str) -> None:
    def segments(data: Tensor, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Tensor:
        ids = tensor(segment_ids)
        if sorted and num_segments is None:
            return tensorflow_op(f"Segment{kind}")(data, ids)
        count = sizes_in(ops.max(ids) + 1 if num_segments is None else num_segments)
        return tensorflow_op(f"UnsortedSegment{kind}")(data, ids, [count])

    operation(f"ops.Segment{kind} tf.math.unsorted_segment_{kind.lower()}", segments)
    operation(f"tf.math.segment_{kind.lower()}", lambda data, segment_ids: segments(data, segment_ids, sorted=True))


def _top_k(x: Tensor, k: Any = 1, sorted: bool = True, is_stable: bool = True, index_type: Any = int32) -> list[Tensor]:
    values, indices = ops.topk(x, sizes_in(k))
    return [values, indices.astype(index_type)]


def _in_top_k(targets: Any, predictions: Tensor, k: int) -> Tensor:
    rows, labels = predictions.reshape([-1, predictions.shape[-1]]), tensor(targets)
    return tensorflow_op("InTopKV2")(rows, ops.ravel(labels), tensor(k)).reshape(labels.shape)


for _kind in ("Sum", "Prod", "Max", "Min"):
    _register_segments(_kind)
operations(
    {
        "ops.CDist": lambda x, y: linalg.vector_norm(tensor(x)[..., None, :] - tensor(y)[..., None, :, :], axis=-1),
        "ops.Cholesky tf.linalg.cholesky": lambda x, upper=False: linalg.cholesky(x, upper=upper),
        "ops.CholeskyInverse": _cholesky_inverse,
        "ops.Det tf.linalg.det": lambda x: linalg.det(x),
        "ops.Eig": lambda x: linalg.eig(x),
        "ops.Eigh tf.linalg.eigh": lambda x: linalg.eigh(x),
        "ops.InTopK": _in_top_k,
        "tf.compat.v1.math.in_top_k": lambda predictions, targets, k: _in_top_k(targets, predictions, k),
        "ops.Inv tf.linalg.inv": lambda x, adjoint=False: linalg.inv(ops.conj(x).mT if adjoint else x),
        "ops.Logdet tf.linalg.logdet": _logdet,
        "ops.Lstsq": lambda a, b, rcond=None: linalg.lstsq(tensor(a), tensor(b), rcond)[0],
        "ops.LuFactor": _lu_factor,
        "ops.MatrixPower": lambda x, n: linalg.matrix_power(x, n),
        "ops.MatrixRank": _matrix_rank,
        "ops.Norm": lambda x, ord=None, axis=None, keepdims=False: linalg.norm(floating(x), ord, axis, keepdims),
        "ops.Pinv tf.linalg.pinv": lambda x, rcond=None: linalg.pinv(x, rtol=rcond),
        "ops.Qr": lambda x, mode="reduced": linalg.qr(x, mode=mode),
        "ops.Slogdet": lambda x: linalg.slogdet(x),
        "ops.Solve": lambda a, b: _solve(linalg.solve, a, b),
        "ops.SolveTriangular": lambda a, b, lower=False: _solve(linalg.solve_triangular, a, b, lower=lower),
        "ops.SVD": lambda x, full_matrices=True, compute_uv=True: linalg.svd(
            x, full_matrices=full_matrices, compute_uv=compute_uv
        ),
        "ops.TopK tf.math.top_k": _top_k,
    }
)
