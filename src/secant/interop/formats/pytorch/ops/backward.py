"""The ops of backward graphs that PyTorch does not decompose, or decomposes into something slow.

Most are secant's own derivative of the forward op. The trace drops the forward pass if the gradient does not need it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from secant import ops
from secant.base.sizes import Size
from secant.interop.formats.pytorch.ops import activations, images, matrices, norms, resizing, shapes
from secant.interop.formats.pytorch.ops.common import aten, converted, widened
from secant.interop.formats.pytorch.ops.images import for_each_rank
from secant.interop.formats.pytorch.ops.indexing import MAX, MEAN, bags_of, masked_scatter, scatter_add
from secant.interop.formats.pytorch.ops.shapes import Sizes
from secant.interop.graph.op_table import Measured
from secant.tensor import Tensor
from secant.transforms import vjp

Optional = Tensor | None
Mask = Sequence[bool]  # which gradients are wanted. The trace drops the others


def _pulled(function: Callable[..., Tensor], grad: Tensor, *primals: Tensor) -> list[Tensor]:
    result, pull = vjp(function, *primals)
    return list(pull(converted(grad, result.dtype)))


@aten("convolution_backward")
def convolution_backward(
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    output_mask: Mask,
) -> list[Tensor]:
    settings = stride, padding, dilation, transposed, output_padding, groups
    found = _pulled(lambda x, weight: images.convolution(x, weight, None, *settings), grad_output, x, weight)
    return [*found, ops.sum(grad_output, (0, *range(2, x.ndim)))]


@for_each_rank("avg_pool{}d_backward")
def avg_pool_backward(
    rank: int,
    grad_output: Tensor,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> list[Tensor]:
    settings = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return _pulled(lambda x: images.avg_pool(rank, x, *settings), grad_output, x)


@for_each_rank("_adaptive_avg_pool{}d_backward")
def adaptive_avg_pool_backward(rank: int, grad_output: Tensor, x: Tensor) -> list[Tensor]:
    return _pulled(lambda x: images.adaptive_avg_pool(rank, x, grad_output.shape[-rank:]), grad_output, x)


@for_each_rank("max_pool{}d_with_indices_backward", "adaptive_max_pool{}d_backward")
def max_pool_backward(
    rank: int,
    grad_output: Tensor,
    x: Measured,
    indices: Tensor,
    kernel_size: Sizes = (),
    stride: Sizes = (),
    padding: Sizes = (),
    dilation: Sizes = (),
    ceil_mode: bool = False,
) -> Tensor:
    return images.unpooled(grad_output, indices, x.shape[-rank:], reduce="add")


def _upsample_backward(
    forward: Callable[..., Tensor],
    grad_output: Tensor,
    output_size: Sizes,
    input_size: Sizes,
    align_corners: bool = False,
    scales: float | None = None,
    scales_d: float | None = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> list[Tensor]:
    factors = [factor for factor in (scales, scales_d, scales_h, scales_w) if factor]
    x = ops.zeros(tuple(input_size), grad_output.dtype)
    return _pulled(lambda x: forward(x, output_size, align_corners, factors), grad_output, x)


for _name, _forward in resizing.UPSAMPLING.items():
    aten(f"{_name}_backward")(functools.partial(_upsample_backward, _forward))


@aten("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sample_backward(
    grad_output: Tensor,
    x: Tensor,
    grid: Tensor,
    interpolation_mode: Any,
    padding_mode: Any,
    align_corners: bool,
    output_mask: Mask,
) -> list[Tensor]:
    settings = interpolation_mode, padding_mode, align_corners
    return _pulled(lambda x, grid: resizing.grid_sample(x, grid, *settings), grad_output, x, grid)


def _pad_backward(mode: Any, grad_output: Tensor, x: Tensor, padding: Sizes) -> list[Tensor]:
    return _pulled(lambda x: shapes.pad(x, padding, mode), grad_output, x)


for _rank in (1, 2, 3):
    aten(f"reflection_pad{_rank}d_backward")(functools.partial(_pad_backward, "reflect"))
    aten(f"replication_pad{_rank}d_backward")(functools.partial(_pad_backward, "replicate"))


@aten("gelu_backward")
def gelu_backward(grad_output: Tensor, x: Tensor, approximate: Literal["none", "tanh"] = "none") -> list[Tensor]:
    return _pulled(lambda x: activations.gelu(x, approximate), grad_output, x)


@aten("_weight_norm_interface_backward")
def weight_norm_backward(
    grad_w: Tensor, saved_v: Tensor, saved_g: Tensor, saved_norms: Tensor, dim: int
) -> list[Tensor]:
    return _pulled(lambda v, g: norms.weight_norm(v, g, dim)[0], grad_w, saved_v, saved_g)


@aten("_cdist_backward")
def distances_backward(grad: Tensor, x1: Tensor, x2: Tensor, p: float, cdist: Tensor) -> list[Tensor]:
    return _pulled(lambda x1: matrices.distances(x1, x2, p), grad, x1)


@aten("_pdist_backward")
def distances_of_pairs_backward(grad: Tensor, x: Tensor, p: float, pdist: Tensor) -> list[Tensor]:
    return _pulled(lambda x: matrices.distances_of_pairs(x, p), grad, x)


@aten("embedding_dense_backward")
def embedding_backward(
    grad_output: Tensor, indices: Tensor, num_weights: Size, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    (rows,) = widened(grad_output if padding_idx < 0 else ops.where(indices[..., None] == padding_idx, 0, grad_output))
    if scale_grad_by_freq:
        rows = rows / ops.scatter_add(ops.zeros(num_weights, rows.dtype), indices, 1)[indices][..., None]
    return ops.scatter_add(ops.zeros((num_weights, rows.shape[-1]), rows.dtype), indices, rows)


@aten("_embedding_bag_backward")
def embedding_bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    bag_size: Tensor,
    maximum_indices: Tensor,
    num_weights: Size,
    scale_grad_by_freq: Literal[False],
    mode: int,
    sparse: Literal[False],
    per_sample_weights: Optional,
    padding_idx: int = -1,
) -> Tensor:
    if mode == MAX:  # an empty bag's -1 becomes a row that is cut off
        return scatter_add(ops.zeros((num_weights + 1, grad.shape[1]), grad.dtype), 0, maximum_indices + 1, grad)[1:]
    shares = grad / ops.maximum(bag_size, 1)[:, None] if mode == MEAN else grad
    rows = ops.pad(shares, [(0, 1), (0, 0)])[bags_of(indices, offsets, grad.shape[0], padding_idx)]
    rows = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
    return embedding_backward(rows, indices, num_weights, -1, False)


@aten("_embedding_bag_per_sample_weights_backward")
def bag_weights_backward(
    grad: Tensor, weight: Tensor, indices: Tensor, offsets: Tensor, offset2bag: Tensor, mode: int, padding_idx: int = -1
) -> Tensor:
    rows = ops.pad(grad, [(0, 1), (0, 0)])[bags_of(indices, offsets, grad.shape[0], padding_idx)]
    return ops.sum(rows * weight[indices], 1)


@aten("masked_scatter_backward")
def masked_scatter_backward(grad_output: Tensor, mask: Tensor, sizes: Sizes) -> list[Tensor]:
    source = ops.zeros(tuple(sizes), grad_output.dtype)
    return _pulled(lambda source: masked_scatter(grad_output, mask, source), grad_output, source)


@aten("hardshrink_backward", "softshrink_backward")
def shrink_backward(x: Tensor, lambd: float, grad_out: Optional = None, grad_output: Optional = None) -> Tensor:
    return ops.where(ops.abs(x) <= lambd, 0, grad_output if grad_out is None else grad_out)


def _standardized_backward(grad: Tensor, standard: Tensor, rstd: Tensor, over: tuple[int, ...]) -> Tensor:
    """The gradient of x, where `standard = (x - mean) * rstd` and both statistics are those of x over some axes."""
    return (grad - ops.mean(grad, over, True) - standard * ops.mean(grad * standard, over, True)) * rstd


def _affine_backward(grad: Tensor, standard: Tensor, over: tuple[int, ...], weight: Optional) -> list[Tensor]:
    """The gradients of a norm's weight and bias."""
    return [converted(ops.sum(y, over), None if weight is None else weight.dtype) for y in (grad * standard, grad)]


def _by_channel(vector: Tensor, x: Tensor) -> Tensor:
    return ops.reshape(vector, (-1, *[1] * (x.ndim - 2)))


@aten("native_layer_norm_backward")
def layer_norm_backward(
    grad_out: Tensor,
    x: Tensor,
    normalized_shape: Sizes,
    mean: Tensor,
    rstd: Tensor,
    weight: Optional,
    bias: Optional,
    output_mask: Mask,
) -> list[Tensor]:
    (grad, x), first = widened(grad_out, x), x.ndim - len(normalized_shape)
    standard, weighted = (x - mean) * rstd, grad if weight is None else grad * weight
    by_input = _standardized_backward(weighted, standard, rstd, tuple(range(first, x.ndim)))
    return [by_input, *_affine_backward(grad, standard, tuple(range(first)), weight)]


@aten("native_group_norm_backward")
def group_norm_backward(
    grad_out: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Optional,
    N: Size,
    C: Size,
    HxW: Size,
    group: int,
    output_mask: Mask,
) -> list[Tensor]:
    (grad, x), rows = widened(grad_out, x), (N, group, C // group * HxW)
    standard = (ops.reshape(x, rows) - mean[..., None]) * rstd[..., None]
    weighted = ops.reshape(grad if weight is None else grad * _by_channel(weight, x), rows)
    by_input = ops.reshape(_standardized_backward(weighted, standard, rstd[..., None], (2,)), x.shape)
    return [by_input, *_affine_backward(grad, ops.reshape(standard, x.shape), (0, *range(2, x.ndim)), weight)]


@aten("native_batch_norm_backward")
def batch_norm_backward(
    grad_out: Tensor,
    x: Tensor,
    weight: Optional,
    running_mean: Any,
    running_var: Any,
    save_mean: Any,
    save_invstd: Any,
    train: bool,
    eps: float,
    output_mask: Mask,
) -> list[Tensor]:
    (grad, x), over = widened(grad_out, x), (0, *range(2, x.ndim))
    mean, rstd = (save_mean, save_invstd) if train else (running_mean, ops.rsqrt(*widened(running_var + eps)))
    standard = (x - _by_channel(mean, x)) * _by_channel(rstd, x)
    scale = _by_channel(rstd if weight is None else rstd * weight, x)
    by_input = _standardized_backward(grad, standard, scale, over) if train else grad * scale
    return [by_input, *_affine_backward(grad, standard, over, weight)]
