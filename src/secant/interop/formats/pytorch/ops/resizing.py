"""Interpolation: to another size, or at the places of a grid."""

import functools
from collections.abc import Sequence
from typing import Literal

from secant import nn
from secant.base.errors import UnsupportedError
from secant.interop.common.checks import require_shape
from secant.interop.formats.pytorch.ops.common import aten
from secant.interop.formats.pytorch.ops.shapes import Sizes
from secant.nn.sampling import affine_points, sampled_on_grid
from secant.ops._support.resampling import Resampling, Stretch
from secant.tensor import Tensor

MODES = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    **dict.fromkeys(["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"], "linear"),
    "upsample_bicubic2d": "bicubic",
}
ANTIALIASED_CUBIC = -0.5  # Pillow's coefficient, which PyTorch uses only with antialiasing


def _upsample(
    mode: str,
    x: Tensor,
    output_size: Sizes | None,
    align_corners: bool = False,
    scale_factors: Sequence[float] | None = None,
    scales: float | None = None,
    scales_d: float | None = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Tensor:
    """Where both are given, the size follows from the factors. Aligned corners make the factors count for no more."""
    factors = scale_factors or [factor for factor in (scales, scales_d, scales_h, scales_w) if factor]
    if output_size and (align_corners or not factors):
        return nn.interpolate(x, output_size, None, mode, align_corners)
    return _of_size(nn.interpolate(x, None, factors, mode, align_corners), output_size)


def _of_size(y: Tensor, output_size: Sizes | None) -> Tensor:
    if output_size:
        require_shape(y, (*y.shape[:2], *output_size), "the input, scaled by its factors,")
    return y


def _antialiased(
    mode: str,
    x: Tensor,
    output_size: Sizes | None,
    align_corners: Literal[False],
    scale_factors: Sequence[float] | None = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Tensor:
    if align_corners:  # only the backward op comes this far
        raise UnsupportedError("antialiasing with align_corners=True is not supported.")
    if factors := scale_factors or [factor for factor in (scales_h, scales_w) if factor]:
        stretches = list(map(Stretch.by_factor, x.shape[2:], factors))
    else:
        stretches = [Stretch(old, new, new, old) for old, new in zip(x.shape[2:], output_size or (), strict=True)]
    resampling = Resampling(
        mode, "half_pixel", cubic_coefficient=ANTIALIASED_CUBIC, exclude_outside=True, antialias=True
    )
    return _of_size(resampling.resize(x, dict(enumerate(stretches, 2))), output_size)


UPSAMPLING = {name: functools.partial(_upsample, mode) for name, mode in MODES.items()} | {
    "_upsample_bilinear2d_aa": functools.partial(_antialiased, "linear"),
    "_upsample_bicubic2d_aa": functools.partial(_antialiased, "cubic"),
}
for _name, _function in UPSAMPLING.items():
    aten(_name)(_function)


@aten("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    x: Tensor, grid: Tensor, interpolation_mode: Literal[0, 1, 2], padding_mode: Literal[0, 1, 2], align_corners: bool
) -> Tensor:
    mode, padding = ("linear", "nearest", "cubic")[interpolation_mode], ("zeros", "border", "reflection")[padding_mode]
    return sampled_on_grid(x, grid, mode, padding, align_corners)


@aten("affine_grid_generator")
def affine_grid(theta: Tensor, size: Sizes, align_corners: bool) -> Tensor:
    return affine_points(theta, size, align_corners)
