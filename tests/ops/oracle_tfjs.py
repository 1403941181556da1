"""The counterparts of TensorFlow.js's kernels by their definitions, in NumPy loops and SciPy."""

import numpy as np
import scipy.ndimage
import scipy.signal

from tests.ops.oracle import _inside, _visits


def squared_difference(x1, x2):
    return (x1 - x2) ** 2


def step(x, alpha):
    return np.where(x > 0, 1, alpha).astype(x.dtype)


def complex(real, imag):
    return real + 1j * imag


def band_part(x, num_lower, num_upper):
    x = x if num_lower < 0 else np.triu(x, -num_lower)
    return x if num_upper < 0 else np.tril(x, num_upper)


def gather_nd(x, indices, batch_dims=0):
    result = np.zeros(indices.shape[:-1] + x.shape[batch_dims + indices.shape[-1] :], x.dtype)
    for at in np.ndindex(indices.shape[:-1]):
        result[at] = x[*at[:batch_dims], *indices[at]]
    return result


def tensor_scatter_update(x, indices, updates):
    result = x.copy()
    for at, update in zip(indices, updates):
        result[*at] = update
    return result


def tensor_scatter_add(x, indices, updates):
    result = x.copy()
    np.add.at(result, np.unstack(indices, axis=-1), updates)
    return result


def scatter_nd(indices, updates, shape):
    return tensor_scatter_add(np.zeros(shape, updates.dtype), indices, updates)


def space_to_batch(x, block_shape, paddings):
    x, (down, across) = np.pad(x, [(0, 0), *paddings, (0, 0)]), block_shape
    return np.concatenate([x[:, i::down, j::across] for i, j in np.ndindex(block_shape)])


def batch_to_space(x, block_shape, crops):
    (down, across), ((top, bottom), (left, right)) = block_shape, crops
    parts, height, width = np.split(x, down * across), x.shape[1] * down, x.shape[2] * across
    result = np.zeros((len(parts[0]), height, width, x.shape[3]), x.dtype)
    for (i, j), part in zip(np.ndindex(block_shape), parts):
        result[:, i::down, j::across] = part
    return result[:, top : height - bottom, left : width - right]


def depth_to_space(x, block_size, channels_first=False, mode="DCR"):
    x, count = np.moveaxis(x, 1, -1) if channels_first else x, block_size**2
    parts = np.split(x, count, axis=-1) if mode == "DCR" else [x[..., i::count] for i in range(count)]
    result = batch_to_space(np.concatenate(parts), (block_size,) * 2, [(0, 0)] * 2)
    return np.moveaxis(result, -1, 1) if channels_first else result


def space_to_depth(x, block_size):
    return np.concatenate([x[:, i::block_size, j::block_size] for i, j in np.ndindex(block_size, block_size)], axis=-1)


def relu6(x):
    return np.clip(x, 0, 6)


def local_response_norm(x, size, alpha, k, beta=0.75):
    result = x.copy()
    for c in range(x.shape[1]):
        near = x[:, max(c - size // 2, 0) : c + (size + 1) // 2]
        result[:, c] /= (k + alpha / size * (near**2).sum(axis=1)) ** beta
    return result


def dilation2d(x, weight, stride, padding, dilation):
    counts, visits = _visits(x.shape[2:], weight.shape[1:], stride, padding, dilation)
    result = np.full((*x.shape[:2], *counts), -np.inf)
    for place, tap, source in visits:
        if _inside(source, x.shape[2:]):
            result[..., *place] = np.maximum(result[..., *place], x[..., *source] + weight[:, *tap])
    return result


def max_pool_with_indices(x, kernel_size, stride, padding):
    counts, visits = _visits(x.shape[2:], kernel_size, stride, padding, 1)
    values, places = np.zeros((*x.shape[:2], *counts), x.dtype), np.full((*x.shape[:2], *counts), -1)
    for place, _, source in visits:
        if _inside(source, x.shape[2:]):
            wins = (places[..., *place] < 0) | (x[..., *source] > values[..., *place])
            values[wins, *place], places[wins, *place] = x[wins, *source], np.ravel_multi_index(source, x.shape[2:])
    return values, places


def _keys(distance):
    return np.select(
        [distance < 1, distance < 2],
        [np.polyval([1.5, -2.5, 0, 1], distance), np.polyval([-0.5, 2.5, -4, 2], distance)],
    )


def resize(x, size, method="bilinear", align_corners=False):
    for axis, new in zip((-3, -2), size):
        old = x.shape[axis]
        at = np.arange(new) * (old - 1) / (new - 1) if align_corners else (np.arange(new) + 0.5) * old / new - 0.5
        if method == "nearest":
            x = x.take(np.floor(at + 0.5).astype(int), axis)
            continue
        distance = np.abs(at[:, None] - np.arange(old))
        weights = np.maximum(1 - distance, 0) if method == "bilinear" else _keys(distance)
        x = np.moveaxis(np.tensordot(weights / weights.sum(axis=1, keepdims=True), x, (1, axis)), 0, axis)
    return x


def _read(image, y, x, method, mode, fill):
    result = np.zeros((*y.shape, image.shape[-1]), image.dtype)
    for c in range(image.shape[-1]):
        order = int(method == "bilinear")
        result[..., c] = scipy.ndimage.map_coordinates(image[..., c], [y, x], order=order, mode=mode, cval=fill)
    return result


def crop_and_resize(images, boxes, box_indices, crop_size):
    result = np.zeros((len(boxes), *crop_size, images.shape[-1]))
    for i, (box, index) in enumerate(zip(boxes, box_indices)):
        lines = [np.linspace(box[a], box[a + 2], crop_size[a]) * (images.shape[1 + a] - 1) for a in (0, 1)]
        result[i] = _read(images[index], *np.meshgrid(*lines, indexing="ij"), "bilinear", "constant", 0)
    return result


def flip_left_right(x):
    return x[..., ::-1, :]


def flip_up_down(x):
    return x[..., ::-1, :, :]


def transform(images, transforms, method="nearest", fill_mode="constant", fill_value=0):
    mode = {"constant": "grid-constant", "wrap": "grid-wrap"}.get(fill_mode, fill_mode)
    rows, columns = np.indices(images.shape[1:3])
    result = np.zeros_like(images)
    for i, numbers in enumerate(np.broadcast_to(transforms, (len(images), 8))):
        x, y, depth = np.tensordot(np.append(numbers, 1).reshape(3, 3), [columns, rows, np.ones_like(rows)], 1)
        result[i] = _read(images[i], y / depth, x / depth, method, mode, fill_value)
    return result


def rotate(images, radians, method, fill_value):
    result = np.zeros_like(images)
    for i, c in np.ndindex(len(images), images.shape[-1]):
        options = {"reshape": False, "order": int(method == "bilinear"), "mode": "grid-constant", "cval": fill_value}
        result[i, ..., c] = scipy.ndimage.rotate(images[i, ..., c], np.degrees(radians[i]), **options)
    return result


def rgb_to_grayscale(x):
    return x @ [[0.2989], [0.587], [0.114]]


def grayscale_to_rgb(x):
    return x.repeat(3, axis=-1)


def _overlap(first, second):
    (a, b), (c, d) = np.sort(first.reshape(2, 2), axis=0), np.sort(second.reshape(2, 2), axis=0)
    shared = np.prod(np.maximum(np.minimum(b, d) - np.maximum(a, c), 0))
    return shared and shared / (np.prod(b - a) + np.prod(d - c) - shared)


def non_max_suppression_padded(boxes, scores, max_output_size, iou_threshold, score_threshold):
    shape = (len(boxes), max_output_size)
    indices, kept, counts = np.zeros(shape, int), np.zeros(shape), np.zeros(len(boxes), int)
    for n in range(len(boxes)):
        for i in np.argsort(-scores[n], kind="stable"):
            is_apart = all(_overlap(boxes[n, i], boxes[n, j]) < iou_threshold for j in indices[n, : counts[n]])
            if is_apart and scores[n, i] > score_threshold and counts[n] < max_output_size:
                indices[n, counts[n]], kept[n, counts[n]] = i, scores[n, i]
                counts[n] += 1
    return indices, kept, counts


def frame(x, frame_length, frame_step, pad_end=False, pad_value=0):
    x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, (frame_length - 1) * pad_end)], constant_values=pad_value)
    return np.lib.stride_tricks.sliding_window_view(x, frame_length, axis=-1)[..., ::frame_step, :]


def stft(x, frame_length, frame_step):
    frames = frame(x, frame_length, frame_step) * scipy.signal.get_window("hann", frame_length)
    return np.fft.rfft(frames, 2 ** int(np.ceil(np.log2(frame_length))))


def segment_sum(data, indices, segment_ids, num_segments):
    return np.stack([data[indices][segment_ids == i].sum(axis=0, dtype=data.dtype) for i in range(num_segments)])


def segment_mean(data, indices, segment_ids, num_segments):
    counts = np.maximum(np.bincount(segment_ids, minlength=num_segments), 1)
    return segment_sum(data, indices, segment_ids, num_segments) / counts[:, None]
