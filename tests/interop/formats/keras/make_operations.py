"""Saves, with the real Keras, one model of many plain ops, beside its inputs and Keras's results.

    python make_operations.py keras|tf_keras FOLDER

It needs TensorFlow, so no test runs it. test_keras_operations.py checks the results in operations.zip, or those in the
folder that KERAS_OPERATIONS names. Each line of the tables below is an expression of the inputs.
"""

import base64
import importlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

keras = importlib.import_module(sys.argv[1])
rng = np.random.default_rng(0)


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


square = floats(2, 3, 3)
INPUTS = {
    "x": floats(2, 3, 4),
    "y": floats(2, 3, 4),
    "u": rng.uniform(0.05, 0.95, (2, 3, 4)).astype(np.float32),
    "g": np.where(floats(2, 3, 4) > 0.3, np.float32([np.nan, np.nan, np.inf, np.nan]), floats(2, 3, 4)),
    "h": np.where(floats(2, 3, 4) > 0.3, np.float32(np.nan), floats(2, 3, 4)),
    "v": np.float32([0.5, -1.5]),
    "m": floats(2, 5),
    "s": floats(2, 24),
    "a": square,
    "p": square @ square.swapaxes(1, 2) + np.eye(3, dtype=np.float32),
    "i": np.int32([[3, 0, 2], [1, 1, 2]]),
    "j": np.int32([[-12, 18, 7], [0, -35, 46368]]),
    "k": np.int32([1, 0]),
    "im": rng.uniform(0, 1, (2, 6, 8, 3)).astype(np.float32),
    "q": floats(2, 3, 4, 2),
}

KERAS = """
o.abs(x); o.absolute(j); o.fabs(j); o.add(x, 2); o.all(i, 1); o.allclose(x, y); o.any(i > 2, 0, True); o.angle(x)
o.amax(x, 1); o.amin(x, (0, 2), True); o.max(x, 1, initial=0.5); o.min(x, initial=-9.0); o.append(x, y, 1)
o.append(x, m); o.arccos(u); o.arccosh(u + 1); o.arcsin(u); o.arcsinh(x); o.arctan(i); o.arctan2(x, y); o.arctanh(u)
o.argmax(x, 1); o.argmin(x); o.argsort(x); o.argsort(x, None); o.array(x, "float16"); o.view(x, "int32")
o.view(i, "int16"); o.average(x, 1); o.average(x, 1, u); o.average(x, 2, w(4)); o.heaviside(x, y); o.bincount(i)
o.bincount(k, minlength=4); o.bitwise_and(i, j); o.bitwise_invert(j); o.bitwise_not(j); o.bitwise_or(i, 5)
o.bitwise_xor(i, j); o.left_shift(j, i); o.bitwise_left_shift(j, 2); o.right_shift(j, i); o.bitwise_right_shift(j, 1)
o.broadcast_to(m, (3, 2, 5)); o.cbrt(x); o.ceil(x); o.floor(i); o.clip(x, -1, 0.5); o.conj(x); o.conjugate(x); o.copy(x)
o.copysign(x, y); o.cos(i); o.cosh(x); o.count_nonzero(i, 1); o.cross(a, p); o.cross(x[..., :2], y[..., :2])
o.cross(x, y, axis=1); o.cumprod(x, 1); o.cumsum(i); o.cumsum(i > 1, 1); o.cumsum(i, 1, "float32"); o.deg2rad(x)
o.rad2deg(x); o.diag(v, 1); o.diag(m, 1); o.diagflat(i, -1); o.diagonal(x, 1, 1, 2); o.diff(x, 2)
o.digitize(x, np.float32([-1, 0, 0.5])); o.dot(m[:, :4], o.swapaxes(x, 1, 2)); o.dot(v, v); o.dstack([x, y])
o.einsum("abc,abd->acd", x, y); o.equal(i, 1); o.exp(x); o.exp2(x); o.expand_dims(x, (0, 2)); o.expm1(x); o.flip(x)
o.fliplr(x); o.flipud(x); o.full((2, 3), v[0]); o.full_like(x, 3); o.full_like(i, v[1], "float32")
o.gcd(j, o.flip(j) + 6); o.lcm(j, i); x[:, 1:, ::2]; o.geomspace(u[0], u[1] + 1, 4); o.hstack([x, y]); o.hsplit(x, [1])
o.hypot(x, y); o.imag(x); o.i0(x); o.isclose(x, x + 1e-3, atol=0.01); o.isfinite(g); o.isin(i, k)
o.isin(i, k, invert=True); o.isinf(g); o.isnan(g); o.isneginf(-g); o.isposinf(g); o.isreal(x); o.kron(m, a[0])
o.ldexp(a[:, 0], i); o.linspace(v, v * 3, 5); o.linspace(v, 2.0, 4, False, axis=1); o.log(u); o.log10(u); o.log1p(u)
o.log2(u); o.logaddexp(x, y); o.logaddexp2(x, y); o.logical_and(i, j); o.logical_not(i); o.logical_or(i > 1, j > 0)
o.logical_xor(i, j); o.logspace(v, v + 1, 3, base=2); o.matmul(a, x); o.maximum(x, 0); o.fmax(h, y); o.median(x, 2)
o.median(i, (0, 1), True); o.meshgrid(v, m[0]); o.meshgrid(v, m[0], indexing="ij"); o.fmin(h, y); o.mod(j, 5)
o.fmod(j, 5); o.fmod(x, y); o.moveaxis(x, 0, 2); o.nanargmax(h, 1); o.nanargmin(h, 0); o.nancumsum(h, 1)
o.nancumprod(h); o.nanmax(h, 2); o.nanmean(h, 2); o.nanmedian(h, 2); o.nanmin(h); o.nanpercentile(h, 30, 2)
o.nanprod(h, 1); o.nanstd(h, 2); o.nanquantile(h, [0.2, 0.9], 2); o.nansum(h, (0, 1), True); o.nanvar(h, 2)
o.nan_to_num(g, 1.0, 9.0); o.nonzero(i); o.ones_like(i); o.zeros_like(x, "int32"); o.outer(v, m)
o.pad(x, ((0, 0), (1, 2), (0, 1)), "reflect"); o.pad(x, 1, constant_values=2.0); o.pad(m, ((0, 0), (1, 2)), "symmetric")
o.percentile(x, [10, 75], 1); o.prod(i, 1); o.ptp(x, 1); o.quantile(x, 0.3, 2, "lower")
o.quantile(x, 0.4, (1, 2), "midpoint", True); o.ravel(x); o.unravel_index(k + 3, (2, 3)); o.real(x); o.reciprocal(x)
o.repeat(x, 2, 1); o.repeat(x, [1, 0, 2], 1); o.reshape(x, (-1, 6)); o.roll(x, 1); o.roll(x, (1, -1), (1, 2))
o.round(x, 1); o.rot90(x, 3, (1, 2)); o.searchsorted(o.sort(m[0]), m[1]); o.sign(j); o.signbit(x); o.sin(x); o.sinc(x)
o.sinh(x); o.sort(x, 1); o.split(x, [1, 3], 2); o.std(x, 1); o.take(x, i, 2); o.take(x, [-1, 0], 1)
o.take(np.float32([5, 6, 7, 8]), i); o.take_along_axis(x, i[..., None], 2); o.tan(u)
o.tensordot(x, y, ([0, 2], [0, 2])); o.tile(m, (2, 1, 2)); o.tile(m, 2); o.trace(x, 1, 1, 2); o.trace(i); o.tril(x, 1)
o.triu(x); o.trunc(3 * x); o.vdot(x, y); o.inner(x, y); o.vstack([m, m]); o.vsplit(x, 2); o.where(i, j, 0)
o.where(i > 1); o.divide(j, 4); o.divide_no_nan(a[:, 0], o.cast(i, "float32")); o.true_divide(x, y); o.power(u, x)
o.power(i, 2); o.float_power(i, 2); o.negative(j); o.nextafter(x, y); o.square(j); o.sqrt(i); o.squeeze(x[:, :1], 1)
o.transpose(x); o.trapezoid(x, dx=0.5); o.mean(i, 1); o.vander(v, 3)
o.vander(k, increasing=True); o.var(x, (1, 2)); o.sum(i > 0); o.floor_divide(j, 4); o.corrcoef(m); o.cov(m)
o.correlate(s[0], m[0]); o.correlate(s[0], m[0], "same"); o.correlate(s[0], m[0], "full")
o.select([x > 1, x > 0], [y, u], 7.0); o.slogdet(a); o.sort(o.argpartition(m, 1)[:, :2]); o.histogram(m[0], 3)
o.histogram(s[0], 4, (-1, 1)); o.array_split(m, 2, 1); o.unique(i); o.unique(i, return_inverse=True, return_counts=True)
o.unique(i, size=6, fill_value=9); o.unique(i, sorted=False); o.dsplit(x, 2); o.column_stack([v, m])
o.stack([x, y], -1); o.concatenate([i, j], 1); o.zeros_like(o.empty_like(x)); o.scatter(k[:, None], m, (3, 5))
o.scatter_update(m, [[0, 1], [1, 3]], v); o.scatter_update(x, k[:, None], y, "add")
o.scatter_update(x, k[:, None], y, "max"); o.slice(x, (0, 1, 1), (2, 2, 2)); o.slice(m, k, (1, 3))
o.slice_update(m, k, m[:1, :2] * 2); o.slice_update(x, (0, 1, 0), y[:, :2]); o.stop_gradient(x); o.unstack(x, axis=1)
o.cast(x, "int32"); o.saturate_cast(x * 200, "uint8"); o.saturate_cast(j, "int8"); o.convert_to_tensor(x)
o.rearrange(im[0], "(h p) w c -> p (w h) c", p=2); o.relu(x); o.relu6(9 * x); o.sigmoid(x); o.sparse_sigmoid(x)
o.softplus(x); o.softsign(x); o.soft_shrink(x, 0.3); o.sparse_plus(x); o.silu(x); o.squareplus(x, 2); o.log_sigmoid(x)
o.leaky_relu(x); o.hard_sigmoid(x); o.hard_silu(x); o.elu(x, 0.5); o.selu(x); o.gelu(x); o.gelu(x, False)
o.celu(x, 2.0); o.glu(x); o.tanh_shrink(x); o.hard_tanh(x); o.hard_shrink(x); o.threshold(x, 0.2, 3.0); o.softmax(x, 1)
o.softmax(x, None); o.log_softmax(x, (1, 2)); o.sparsemax(x, 1); o.max_pool(im, 3, 2, "same"); o.max_pool(x, 2)
o.average_pool(im, (2, 3), 1, "same"); o.adaptive_average_pool(im, (4, 3)); o.adaptive_max_pool(im, 4)
o.adaptive_max_pool(x, 2); o.conv(im, w(2, 3, 3, 2), 2, "same"); o.conv(x, w(2, 4, 2), dilation_rate=2)
o.depthwise_conv(im, w(2, 2, 3, 2)); o.separable_conv(im, w(2, 2, 3, 1), w(1, 1, 3, 2), 2)
o.conv_transpose(im, w(3, 3, 2, 3), 2, "same"); o.conv_transpose(x, w(2, 1, 4), 3, output_padding=1); o.one_hot(i, 3)
o.one_hot(j, 8, 1, "int32"); o.multi_hot(i, 4); o.binary_crossentropy(u, o.flip(u)); o.binary_crossentropy(u, x, True)
o.categorical_crossentropy(u, o.flip(u), axis=1); o.categorical_crossentropy(u, x, True)
o.sparse_categorical_crossentropy(i, u); o.sparse_categorical_crossentropy(i, x, True); o.moments(x, [0, 1])
o.batch_normalization(x, w(3), u[0, :, 0], 1, w(3), w(3)); o.ctc_loss(i[:, :1], x, k * 0 + 1, k + 2)
o.ctc_decode(x, k + 2); o.ctc_decode(u, k + 2, merge_repeated=False, mask_index=3); o.normalize(x); o.normalize(x, 1, 1)
o.psnr(x, y, 2.0); o.dot_product_attention(q, q, q)
o.dot_product_attention(q, q[:, :, :2], q[:, :, 2:], is_causal=True, scale=0.3)
o.dot_product_attention(q, q, q, a[:, None], p[:, None] > 1, is_causal=True); o.rms_normalization(x, w(4))
o.polar(u, x); o.layer_normalization(x, w(3), w(3), 1); o.layer_normalization(x, axis=[1, 2], epsilon=0.1)
o.unfold(im, (2, 2), 1, 1, 2); o.fold(x[:, :2], (2, 3), (1, 2)); o.depth_to_space(o.tile(im, (1, 1, 1, 4)), 2)
o.space_to_depth(im, 2); o.depth_to_space(im[:, :4], 2, "channels_first"); o.segment_sum(m, k); o.segment_max(m, k, 3)
o.segment_min(m, k * 0, sorted=True); o.segment_prod(m, k * 0, 2); o.top_k(x, 2); o.in_top_k(k, m, 2); o.logsumexp(x, 1)
o.cdist(x, y); o.extract_sequences(s, 5, 3); o.fft((x, y)); o.fft2((x, y)); o.ifft2((x, y)); o.gammainc(u, o.flip(u))
o.rfft(s); o.rfft(m, 8); o.irfft((m, o.flip(m))); o.irfft((m, m), 6); o.stft(s, 6, 2, 8)
o.stft(s, 5, 3, 8, "hamming", False); o.istft(o.stft(s, 6, 2, 8), 6, 2, 8); o.istft((x, y), 6, 3, 6, 7, None, False)
o.rsqrt(u); o.erf(x); o.erfc(x); o.erfinv(u); o.logdet(p); o.view_as_real(x); o.lgamma(u); o.cholesky(p)
o.cholesky(p, True); o.cholesky_inverse(o.cholesky(p)); o.det(a); o.sort(o.real(o.eig(p)[0])); o.eigh(p)[0]
o.abs(o.eigh(p)[1]); o.inv(p); o.lu_factor(a[0]); o.norm(m); o.norm(x, 1, 2); o.norm(x, "nuc", (1, 2), True)
o.abs(o.qr(x)[1]); o.solve(p, x); o.solve(p, x[..., 0]); o.solve_triangular(p, x, True); o.svd(x, compute_uv=False)
o.abs(o.svd(x, False)[2]); o.lstsq(o.transpose(m), s[0, :5]); o.matrix_rank(a); o.matrix_rank(a, 1.0)
o.matrix_power(a, 3); o.pinv(x); I.rgb_to_grayscale(im); I.rgb_to_hsv(im); I.hsv_to_rgb(im[0])
I.rgb_to_hsv(o.moveaxis(im, 3, 1), "channels_first"); I.resize(im, (4, 5)); I.resize(im, (9, 5), "nearest")
I.resize(im[0], (4, 4), "bicubic", True); I.resize(im, (3, 5), "lanczos3"); I.resize(im, (4, 3), "area")
I.resize(im, (4, 4), crop_to_aspect_ratio=True); I.resize(im, (4, 4), pad_to_aspect_ratio=True, fill_value=0.5)
I.affine_transform(im, np.float32([[1, 0.2, 1, -0.1, 0.9, 0, 0, 0]] * 2), fill_mode="reflect"); I.extract_patches(im, 2)
I.extract_patches(im, (2, 3), (1, 2), padding="same"); I.extract_patches(o.stack([im, im], 1), (2, 2, 3))
I.reconstruct_patches(I.extract_patches(im, 2), 2)
I.reconstruct_patches(I.extract_patches(im, 3, 2, 1, "same"), 3, (6, 8), 2, "same")
I.map_coordinates(x[0], 3 * o.stack([x, y]), 1); I.map_coordinates(x[0], 3 * o.stack([x, y]), 0, "wrap")
I.map_coordinates(x[0], 3 * o.stack([x, y]), 1, "mirror"); I.map_coordinates(x[0], 3 * o.stack([x, y]), 1, "reflect")
I.pad_images(im, 1, 2, target_height=9, target_width=11); I.sobel_edges(im)
I.crop_images(im, 1, None, 2, 1, target_width=4); I.gaussian_blur(im, (3, 4), (1.0, 2.0))
I.ssim(im, o.flip(im), 1.0, 3)
I.perspective_transform(im, corners[None].repeat(2, 0), corners[None].repeat(2, 0) + w(2, 4, 2) / 2)
I.scale_and_translate(im, (2, 4, 9, 3), np.float32([0.7, 1.2]), np.float32([0.5, -1]), (1, 2), "cubic")
L.AdaptiveAveragePooling2D((2, 5))(im); L.AdaptiveMaxPooling1D(2)(x); L.Resizing(5, 4, pad_to_aspect_ratio=True)(im)
"""

TF_KERAS = """
tf.one_hot(i, 3); tf.one_hot(i, 4, 5.0, -1.0, 1); tf.tensordot(x, y, [[0], [0]])
tf.cumsum(x, 1); tf.math.cumprod(x, 2, True, True); tf.acos(u); tf.asin(u); tf.atan(x); tf.atan2(x, y); tf.asinh(x)
tf.acosh(u + 1); tf.atanh(u); tf.round(3 * x); tf.math.rint(x); tf.math.lgamma(u); tf.math.digamma(u); tf.math.erfc(x)
tf.math.erfinv(u); tf.add_n([x, y, u]); tf.math.is_nan(g); tf.math.is_inf(g); tf.math.is_finite(g)
tf.math.divide_no_nan(x, tf.floor(y)); tf.math.reciprocal_no_nan(tf.floor(y))
tf.math.multiply_no_nan(g, tf.zeros_like(x)); tf.math.xlogy(x, u); tf.realdiv(x, y); tf.bitwise.bitwise_and(i, j)
tf.bitwise.invert(j); tf.bitwise.bitwise_or(i, 4); tf.bitwise.bitwise_xor(i, j); tf.bitwise.left_shift(j, i)
tf.bitwise.right_shift(j, i); tf.argmin(x, 1); tf.argsort(x, direction="DESCENDING"); tf.sort(x, 1); tf.math.top_k(x, 2)
tf.math.in_top_k(k, m, 2); tf.boolean_mask(x, u > 0.5); tf.gather_nd(m, [[0, 1], [1, 4]])
tf.gather_nd(x, i[..., None] // 2, batch_dims=1); tf.norm(x); tf.norm(x, 1, 2, True); tf.size(x); tf.rank(x)
tf.norm(x, axis=(1, 2)); tf.abs(tf.signal.fft(tf.complex(x, y)))
tf.math.real(tf.signal.ifft2d(tf.signal.fft2d(tf.complex(x, y))))
tf.math.angle(tf.signal.ifft(tf.math.conj(tf.complex(x, y)))); tf.math.imag(tf.complex(x, y))
tf.abs(tf.signal.stft(s, 6, 2)); tf.signal.frame(s, 5, 4, True); tf.ensure_shape(x, (None, 3, 4))
tf.eye(tf.shape(x)[0]); tf.fill([tf.shape(x)[0], 2], 1.5); tf.ones([tf.shape(x)[0], 2]); tf.zeros(tf.shape(i), tf.int32)
tf.range(tf.shape(x)[0]); tf.range(1, tf.shape(x)[0] + 5, 2); tf.sequence_mask(k + 1, 4)
tf.sequence_mask(k + 1, dtype=tf.float32); tf.slice(x, [0, 1, 1], [-1, 2, 2])
tf.strided_slice(x, [0, 0, 3], [2, 3, 0], [1, 2, -1]); tf.roll(x, 1, 2); tf.reverse_sequence(x, k + 2, 1)
tf.where(i > 1); tf.scatter_nd(k[:, None], m, [3, 5]); tf.tensor_scatter_nd_update(m, [[0, 1], [1, 3]], v)
tf.tensor_scatter_nd_add(x, k[:, None], y); tf.math.unsorted_segment_sum(m, k, 3); tf.math.segment_max(m, k * 0)
tf.math.count_nonzero(i, 1); tf.math.reduce_euclidean_norm(x, 1); tf.linalg.band_part(x, 1, 0); tf.linalg.diag(m)
tf.linalg.diag_part(a); tf.linalg.matrix_transpose(x); tf.linalg.matvec(a, x[..., 0]); tf.linalg.trace(a)
tf.linalg.det(a); tf.linalg.inv(p); tf.linalg.cholesky(p); tf.linalg.logdet(p); tf.linalg.pinv(x)
tf.nn.moments(x, [1], keepdims=True); tf.nn.silu(x); tf.nn.l2_loss(x)
tf.nn.depth_to_space(tf.tile(im, [1, 1, 1, 4]), 2); tf.nn.space_to_depth(im, 2); tf.nn.max_pool2d(im, 2, 2, "SAME")
tf.nn.avg_pool(im, [1, 2, 3, 1], [1, 1, 2, 1], "VALID"); tf.nn.max_pool1d(x, 2, 1, "VALID")
tf.nn.conv2d(im, w(2, 2, 3, 2), 2, "SAME"); tf.nn.conv1d(x, w(2, 4, 2), 1, "VALID")
tf.nn.depthwise_conv2d(im, w(2, 2, 3, 1), [1, 1, 1, 1], "SAME"); tf.nn.softmax_cross_entropy_with_logits(u, x)
tf.nn.sigmoid_cross_entropy_with_logits(u, x)
tf.image.extract_patches(im, [1, 2, 2, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME"); tf.image.flip_left_right(im)
tf.image.flip_up_down(im); tf.image.rgb_to_grayscale(im); tf.image.grayscale_to_rgb(im[..., :1])
tf.image.rgb_to_hsv(im); tf.image.hsv_to_rgb(im); tf.image.per_image_standardization(im); tf.image.sobel_edges(im)
tf.image.crop_and_resize(im, u[:, 0], k, (2, 3)); tf.image.resize(im, (4, 5), "lanczos5"); tf.saturate_cast(j, tf.int8)
node("Mul", [x], {1: [1.0, 2, 3, 4]}); node("Mean", [x], {1: [1]}, keep_dims={"b": True})
node("ConcatV2", [x, y], {2: 1}, N={"i": "2"})
node("StridedSlice", [x], {1: [0, 1], 2: [0, 2], 3: [1, 1]}, Index=INT, **masks(begin=1, end=1, shrink_axis=2))
node("Sub", [x], {0: 1.0}); node("Split", [x], {0: 2}, num_split={"i": "2"})
node("Reshape", [x], {1: [-1, 6]}, Tshape=INT)
node("Einsum", [x, y], {}, N={"i": "2"}, equation={"s": base64.b64encode(b"abc,abd->acd").decode()})
"""


def node(op, tensors, constants, **attributes):
    """What Keras made of a TensorFlow op before version 2.4."""
    name = f"{op}_{rng.integers(10**6)}"
    inputs = [f"{name}/{number}" for number in range(len(tensors) + len(constants))]
    described = {"name": name, "op": op, "input": inputs, "attr": {"T": {"type": "DT_FLOAT"}} | attributes}
    layer = importlib.import_module("tf_keras.src.engine.base_layer").TensorFlowOpLayer
    return layer(described, name, {place: tf.constant(value) for place, value in constants.items()})(tensors)


def model_of(expressions):
    inputs = {name: keras.Input(x.shape[1:], dtype=x.dtype.name, name=name) for name, x in INPUTS.items()}
    names = {
        "np": np,
        "base64": base64,
        "tf": tf,
        "w": floats,
        "node": node,
        "L": keras.layers,
        "INT": {"type": "DT_INT32"},
    }
    names |= {"masks": lambda **bits: {f"{name}_mask": {"i": str(n)} for name, n in bits.items()}}
    names |= {"corners": np.float32([[0, 0], [0, 5], [7, 0], [7, 5]])}
    if hasattr(keras, "ops"):
        names |= {"o": keras.ops, "I": keras.ops.image}
    results = {text: tf.nest.flatten(eval(text, names | inputs)) for text in expressions}
    labels = [text for text, outputs in results.items() for _ in outputs]
    return keras.Model(list(inputs.values()), [y for outputs in results.values() for y in outputs]), labels


def results_of(model):
    return [np.asarray(y) for y in tf.nest.flatten(model([tf.constant(x) for x in INPUTS.values()]))]


def can_be_saved(expression):
    try:
        model = model_of([expression])[0]
        results_of(model)
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder, f"model{SUFFIX}"))
    except Exception as error:
        print(f"Keras cannot hold {expression}: {str(error).strip()[:150]!r}")
        return False
    return True


SUFFIX = ".keras" if sys.argv[1] == "keras" else ".h5"
table = KERAS if sys.argv[1] == "keras" else TF_KERAS
model, labels = model_of(list(filter(can_be_saved, table.strip().replace("\n", "; ").split("; "))))
stem = Path(sys.argv[2], sys.argv[1])
model.save(stem.with_suffix(SUFFIX))
np.savez(stem.with_suffix(".npz"), *results_of(model), **INPUTS)
stem.with_suffix(".json").write_text(json.dumps(labels))
