"""Matrix products, distances and linear algebra."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from secant import linalg, nn, ops
from secant.base import dtypes
from secant.interop.formats.pytorch.ops.common import aten, converted, scaled, widened
from secant.interop.graph.op_table import Weight
from secant.quantization.experts import expert_matmul
from secant.tensor import Tensor, wrap
from secant.transforms import vjp


@aten("linear", autocasts=True)
def linear(x: Tensor, weight: Weight, bias: Tensor | None = None) -> Tensor:
    if weight.ndim == 2 and (bias is None or (bias.ndim == 1 and bias.shape == weight.shape[:1])):
        return nn.linear(x, weight, bias)
    return _added(bias, x @ weight.T)


@aten("matmul", "linalg_matmul", autocasts=True)
def matmul(x: Weight, other: Weight) -> Tensor:
    return x @ other


@aten("mm", "bmm", autocasts=True)
def matrix_product(x: Weight, mat2: Weight) -> Tensor:
    return x @ mat2


@aten("mv")
def matrix_by_vector(x: Weight, vec: Tensor) -> Tensor:
    return x @ vec


@aten("dot")
def dot(x: Tensor, tensor: Tensor) -> Tensor:
    return x @ tensor


def _added(x: Tensor | None, product: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """With a beta of 0, x is not read, so its NaNs do not spread."""
    return scaled(product, alpha) if x is None or beta == 0 else scaled(product, alpha) + scaled(x, beta)


@aten("addmm", autocasts=True)
def add_product(x: Tensor, mat1: Weight, mat2: Weight, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(x, mat1 @ mat2, beta, alpha)


@aten("baddbmm", autocasts=True)
def add_products(x: Tensor, batch1: Tensor, batch2: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(x, batch1 @ batch2, beta, alpha)


@aten("addbmm", autocasts=True)
def add_all_products(x: Tensor, batch1: Tensor, batch2: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(x, ops.sum(batch1 @ batch2, 0), beta, alpha)


@aten("addmv")
def add_vector_product(x: Tensor, mat: Weight, vec: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(x, mat @ vec, beta, alpha)


@aten("outer", "ger")
def outer(x: Tensor, vec2: Tensor) -> Tensor:
    return ops.multiply(*widened(x[:, None], vec2))


@aten("einsum", autocasts=True)
def einsum(equation: str, tensors: list[Tensor], path: Any = None) -> Tensor:
    return ops.einsum(equation.replace(" ", ""), *tensors)


@aten("tensordot", autocasts=True)
def tensordot(x: Tensor, other: Tensor, dims_self: Sequence[int], dims_other: Sequence[int]) -> Tensor:
    return ops.tensordot(x, other, (dims_self, dims_other))


@aten("bilinear")
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _added(bias, ops.einsum("...i,oij,...j->...o", input1, weight, input2))


@aten("_trilinear")
def trilinear(
    i1: Tensor, i2: Tensor, i3: Tensor, expand1: Any, expand2: Any, expand3: Any, sumdim: Any, unroll_dim: int = 1
) -> Tensor:
    first, second, third = (ops.expand_dims(x, tuple(new)) for x, new in zip((i1, i2, i3), (expand1, expand2, expand3)))
    return ops.sum(first * second * third, tuple(sumdim))


@aten("_grouped_mm", autocasts=True)
def grouped_product(
    x: Tensor, mat2: Tensor, offs: Tensor | None = None, bias: None = None, out_dtype: Any = None
) -> Tensor:
    """Products by a stack of matrices. `offs` are where the groups end along the axis of a matrix that holds all."""
    if offs is None:
        return x @ mat2
    if x.ndim == 3:
        return by_experts(mat2.mT, x.mT, offs).mT
    if mat2.ndim == 3:
        return by_experts(x, mat2, offs)
    stack = ops.zeros((offs.shape[0], x.shape[0], mat2.shape[1]), x.dtype)
    return by_experts_backward(x.mT, stack, offs, mat2)[1]


@aten("transformers.grouped_mm_fallback")
def by_experts(x: Tensor, weight: Tensor, offs: Tensor) -> Tensor:
    """The rows of x are sorted by their experts. Those after the last expert's give zeros."""
    experts = ops.searchsorted(converted(offs, dtypes.int64), ops.arange(x.shape[0]), "right")
    rows = ops.where(experts[:, None] < weight.shape[0], x, 0)
    return wrap(expert_matmul(rows.value, experts.value, weight.value, scheme=None, transposed=False))


@aten("transformers.grouped_mm_fallback_backward")
def by_experts_backward(x: Tensor, weight: Tensor, offs: Tensor, grad_output: Tensor) -> list[Tensor]:
    return list(vjp(lambda x, weight: by_experts(x, weight, offs), x, weight)[1](grad_output))


aten("inner")(lambda x, other: ops.inner(x, other))
aten("vdot")(lambda x, other: ops.vdot(x, other))
aten("kron")(lambda x, other: ops.kron(x, other))
aten("trace")(lambda x: linalg.trace(x))


@aten("linalg_vecdot")
def vector_dot(x: Tensor, y: Tensor, dim: int = -1) -> Tensor:
    return ops.sum(ops.conj(x) * y, dim)


@aten("linalg_cross")
def cross(x: Tensor, other: Tensor, dim: int = -1) -> Tensor:
    return linalg.cross(x, other, axis=dim - x.ndim if dim >= 0 else dim)


@aten("cross")
def cross_along_first(x: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    return cross(x, other, x.shape.index(3) if dim is None else dim)


@aten("cdist", "_cdist_forward", "_euclidean_dist")
def distances(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: int | None = None) -> Tensor:
    return linalg.vector_norm(ops.subtract(*widened(x1[..., None, :], x2[..., None, :, :])), axis=-1, ord=p)


@aten("pdist", "_pdist_forward")
def distances_of_pairs(x: Tensor, p: float = 2.0) -> Tensor:
    first, second = np.triu_indices(int(x.shape[0]), 1)
    return linalg.vector_norm(x[first] - x[second], axis=-1, ord=p)


@aten("pairwise_distance")
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    return linalg.vector_norm(x1 - x2 + eps, axis=-1, ord=p, keepdims=keepdim)


@aten("cosine_similarity")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    return nn.cosine_similarity(x1, x2, dim, eps)


def _with_status(result: Tensor, matrices: Tensor) -> list[Tensor]:
    """The `_ex` ops also give LAPACK's status. secant raises instead of giving one that is not 0."""
    return [result, ops.zeros(matrices.shape[:-2], dtypes.int32)]


@aten("linalg_inv", "linalg_inv_ex", "inverse")
def inverse(x: Tensor, check_errors: bool = False) -> list[Tensor]:
    return _with_status(linalg.inv(x), x)


@aten("linalg_cholesky", "linalg_cholesky_ex")
def cholesky(x: Tensor, upper: bool = False, check_errors: bool = False) -> list[Tensor]:
    return _with_status(linalg.cholesky(x, upper=upper), x)


@aten("linalg_solve")
def solve(x: Tensor, B: Tensor, left: bool = True) -> Tensor:
    if B.ndim == x.ndim - 1 and B.shape == x.shape[:-1]:  # a vector for each matrix
        return linalg.solve(x, B[..., None])[..., 0]
    return linalg.solve(x, B) if left else linalg.solve(x.mT, B.mT).mT


@aten("linalg_solve_triangular")
def solve_triangular(x: Tensor, B: Tensor, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    if not left:
        return solve_triangular(x.mT, B.mT, not upper, unitriangular=unitriangular).mT
    return linalg.solve_triangular(x, B, lower=not upper, unit_diagonal=unitriangular)


@aten("linalg_qr")
def qr(x: Tensor, mode: Literal["reduced", "complete"] = "reduced") -> list[Tensor]:
    return list(linalg.qr(x, mode))


@aten("linalg_svd")
def svd(x: Tensor, full_matrices: bool = True, compute_uv: bool = True, driver: str | None = None) -> list[Tensor]:
    nothing = ops.zeros(0, x.dtype)
    return list(linalg.svd(x, full_matrices)) if compute_uv else [nothing, linalg.svdvals(x), nothing]


aten("_linalg_svd")(functools.partial(svd, full_matrices=False))


@aten("linalg_eigh", "_linalg_eigh", "linalg_eigvalsh")
def eigh(x: Tensor, UPLO: str = "L", compute_v: bool = True) -> list[Tensor]:
    return list(linalg.eigh(x, UPLO))


aten("linalg_det", "det")(lambda x: linalg.det(x))
aten("linalg_slogdet", "slogdet")(lambda x: list(linalg.slogdet(x)))
aten("linalg_svdvals")(lambda x, driver=None: linalg.svdvals(x))
aten("linalg_matrix_power", "matrix_power")(lambda x, n: linalg.matrix_power(x, n))
aten("linalg_matrix_exp", "matrix_exp")(lambda x: linalg.expm(x))
aten("linalg_pinv", "pinverse")(lambda x, rcond=None, rtol=None: linalg.pinv(x, rtol if rcond is None else rcond))
