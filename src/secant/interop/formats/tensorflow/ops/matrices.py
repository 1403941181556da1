"""Diagonals, linear algebra and Fourier transforms. All work on the last axes."""

from typing import Any, Literal

from secant import fft, linalg, ops
from secant.base.errors import ModelError
from secant.base.sizes import Size, larger, product, smaller
from secant.interop.common.checks import one_each, only, require
from secant.interop.formats.tensorflow.ops.common import size_tensor, tf_op
from secant.interop.formats.tensorflow.ops.layers import adjoint_of
from secant.interop.graph.op_table import Integers, Sizes
from secant.tensor import Tensor

Align = Literal["LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"]  # of the diagonals above, and of those below

# Diagonals. A band of them is stored as rows of one length, the highest first.


@tf_op("MatrixBandPart")
def band_part(x: Tensor, below: Tensor, above: Tensor) -> Tensor:
    require((below <= size_tensor(x.shape[-2])) & (above <= size_tensor(x.shape[-1])), "the band exceeds the matrix.")
    offsets = ops.arange(x.shape[-1]) - ops.arange(x.shape[-2])[:, None]
    inside = ((below < 0) | (-offsets <= below)) & ((above < 0) | (offsets <= above))
    return ops.where(inside, x, ops.zeros((), dtype=x.dtype))


@tf_op("Diag")
def diag(x: Tensor) -> Tensor:
    return ops.reshape(matrix_diag(ops.reshape(x, (x.size,))), (*x.shape, *x.shape))


@tf_op("DiagPart")
def diag_part(x: Tensor) -> Tensor:
    half = x.shape[: x.ndim // 2]
    side = product(half)
    return ops.reshape(ops.diagonal(ops.reshape(x, (side, side))), half)


def _band(k: list[int]) -> tuple[int, int]:
    if len(k) not in (1, 2) or k[0] > k[-1]:
        raise ModelError(f"k must be one diagonal, or the lowest and the highest, not {k}.")
    return int(k[0]), int(k[-1])


def _layout(offsets: Tensor, rows: Size, columns: Size, longest: Size, align: str) -> tuple[Tensor, Tensor]:
    """For the diagonals at these offsets, where each starts in its stored row, and its length."""
    lengths = ops.minimum(size_tensor(rows) + ops.minimum(offsets, 0), size_tensor(columns) - ops.maximum(offsets, 0))
    above, below = (side == "RIGHT" for side in align.split("_"))
    return ops.where(ops.where(offsets >= 0, above, below), size_tensor(longest) - lengths, 0), lengths


def _diagonals(x: Tensor, k: list[int], padding: Tensor, align: str) -> Tensor:
    (low, high), (rows, columns) = _band(k), x.shape[-2:]
    longest = smaller(rows + min(high, 0), columns - max(low, 0))
    offsets = ops.arange(high, low - 1, -1)[:, None]
    starts, lengths = _layout(offsets, rows, columns, longest, align)
    steps = ops.arange(longest) - starts
    inside = (steps >= 0) & (steps < lengths)
    i, j = (ops.where(inside, steps + ops.maximum(shift, 0), 0) for shift in (-offsets, offsets))
    band = ops.where(inside, x[..., i, j], padding)
    return band[..., 0, :] if low == high else band


def _with_diagonals(x: Tensor, diagonals: Tensor, k: list[int], align: str) -> Tensor:
    (low, high), (rows, columns) = _band(k), x.shape[-2:]
    band = diagonals[..., None, :] if low == high else diagonals
    i, j = ops.arange(rows)[:, None], ops.arange(columns)
    inside = (j - i >= low) & (j - i <= high)
    places = ops.minimum(i, j) + _layout(j - i, rows, columns, band.shape[-1], align)[0]
    return ops.where(inside, band[..., ops.where(inside, high - (j - i), 0), ops.where(inside, places, 0)], x)


def _from_diagonals(diagonals: Tensor, k: list[int], rows: Size, columns: Size, padding: Tensor, align: str) -> Tensor:
    low, high = _band(k)
    least = diagonals.shape[-1] - min(high, 0), diagonals.shape[-1] + max(low, 0)
    if rows == -1 and columns == -1:
        rows = columns = larger(*least)
    sides = [fewest if size == -1 else size for size, fewest in zip((rows, columns), least)]
    batch = diagonals.shape[: -1 if low == high else -2]
    return _with_diagonals(ops.broadcast_to(padding, (*batch, *sides)), diagonals, k, align)


@tf_op("MatrixDiag")
def matrix_diag(x: Tensor) -> Tensor:
    return _from_diagonals(x, [0], -1, -1, ops.zeros((), dtype=x.dtype), "LEFT_LEFT")


@tf_op("MatrixDiagPart")
def matrix_diag_part(x: Tensor) -> Tensor:
    return linalg.diagonal(x)


@tf_op("MatrixSetDiag")
def matrix_set_diag(x: Tensor, diagonal: Tensor) -> Tensor:
    return _with_diagonals(x, diagonal, [0], "LEFT_LEFT")


def _register_bands(version: str, default: Align) -> None:
    @tf_op(f"MatrixDiag{version}")
    def from_band(
        x: Tensor, k: Integers, rows: Sizes, columns: Sizes, padding: Tensor, *, align: Align = default
    ) -> Tensor:
        return _from_diagonals(x, k, only(rows, "num_rows"), only(columns, "num_cols"), padding, align)

    @tf_op(f"MatrixDiagPart{version}")
    def band_of(x: Tensor, k: Integers, padding: Tensor, *, align: Align = default) -> Tensor:
        return _diagonals(x, k, padding, align)

    @tf_op(f"MatrixSetDiag{version}")
    def with_band(x: Tensor, diagonals: Tensor, k: Integers, *, align: Align = default) -> Tensor:
        return _with_diagonals(x, diagonals, k, align)


_register_bands("V2", "LEFT_LEFT")
_register_bands("V3", "RIGHT_LEFT")

# Linear algebra. Singular vectors and eigenvectors are defined only up to their signs, which may differ.


@tf_op("Cross")
def cross(a: Tensor, b: Tensor) -> Tensor:
    return linalg.cross(a, b)


@tf_op("Cholesky")
def cholesky(x: Tensor) -> Tensor:
    return linalg.cholesky(_from_lower(x))


def _from_lower(x: Tensor) -> Tensor:
    return ops.tril(x) + adjoint_of(ops.tril(x, -1))


@tf_op("MatrixDeterminant")
def determinant(x: Tensor) -> Tensor:
    return linalg.det(x)


@tf_op("LogMatrixDeterminant", outputs=2)
def log_determinant(x: Tensor) -> list[Tensor]:
    return [ops.astype(part, x.dtype) for part in linalg.slogdet(x)]


@tf_op("MatrixInverse")
def inverse(x: Tensor, *, adjoint: bool = False) -> Tensor:
    return linalg.inv(adjoint_of(x) if adjoint else x)


@tf_op("MatrixSolve")
def solve(a: Tensor, b: Tensor, *, adjoint: bool = False) -> Tensor:
    return linalg.solve(adjoint_of(a) if adjoint else a, b)


@tf_op("MatrixTriangularSolve")
def solve_triangular(a: Tensor, b: Tensor, *, lower: bool = True, adjoint: bool = False) -> Tensor:
    return linalg.solve_triangular(adjoint_of(a) if adjoint else a, b, lower=lower != adjoint)


@tf_op("MatrixSolveLs")
def least_squares(a: Tensor, b: Tensor, damping: Tensor, *, fast: bool = True) -> Tensor:
    """The regularizer applies only with `fast`, which solves the normal equations."""
    if not fast:
        return linalg.pinv(a) @ b
    adjoint, side = adjoint_of(a), min(map(int, a.shape[-2:]))
    ridge = ops.astype(damping, a.dtype) * ops.eye(side, dtype=a.dtype)
    if a.shape[-1] == side:
        return linalg.solve(adjoint @ a + ridge, adjoint @ b)
    return adjoint @ linalg.solve(a @ adjoint + ridge, b)


@tf_op("Qr", outputs=2)
def qr(x: Tensor, *, full_matrices: bool = False) -> list[Tensor]:
    return list(linalg.qr(x, "complete" if full_matrices else "reduced"))


@tf_op("Svd", outputs=3)
def svd(x: Tensor, *, compute_uv: bool = True, full_matrices: bool = False) -> list[Tensor]:
    if not compute_uv:
        return [ops.astype(linalg.svdvals(x), x.dtype), *[ops.zeros(0, dtype=x.dtype)] * 2]
    u, s, vh = linalg.svd(x, full_matrices=full_matrices)
    return [ops.astype(s, x.dtype), u, adjoint_of(vh)]


@tf_op("SelfAdjointEigV2", outputs=2)
def eigh(x: Tensor, *, compute_v: bool = True) -> list[Tensor]:
    values, vectors = linalg.eigh(_from_lower(x))
    return [ops.astype(values, x.dtype), vectors if compute_v else ops.zeros(0, dtype=x.dtype)]


# Fourier transforms


def _register_transforms(suffix: str, rank: int) -> None:
    axes = tuple(range(-rank, 0))
    tf_op(f"FFT{suffix}")(lambda x: fft.fftn(x, axes=axes))
    tf_op(f"IFFT{suffix}")(lambda x: fft.ifftn(x, axes=axes))

    @tf_op(f"RFFT{suffix}")
    def of_real(x: Tensor, lengths: Sizes) -> Tensor:
        sizes: Any = one_each(lengths, rank, "fft_length")
        return fft.rfftn(x, sizes, axes)

    @tf_op(f"IRFFT{suffix}")
    def to_real(x: Tensor, lengths: Sizes) -> Tensor:
        sizes: Any = one_each(lengths, rank, "fft_length")
        return fft.irfftn(x, sizes, axes)


for _rank, _suffix in enumerate(["", "2D", "3D"], 1):
    _register_transforms(_suffix, _rank)
