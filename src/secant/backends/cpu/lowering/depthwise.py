"""How depthwise convolutions and their filter gradients are launched."""

from secant.backends.cpu.kernels import depthwise
from secant.backends.cpu.kernels.access import Axis, axes_of, single_axis
from secant.backends.cpu.kernels.depthwise import BLOCK_ELEMENTS, PIXELS, WIDEST_WINDOW, Sliding
from secant.backends.cpu.lowering.context import Lowering
from secant.backends.cpu.lowering.epilogues import destination_of, epilogue_of, skipping_margins
from secant.backends.cpu.lowering.operands import channels_last
from secant.backends.cpu.runtime.launch import Computed, Launch
from secant.backends.llvm.targets import CACHE_LINE
from secant.base.sizes import Shape, ceil_divide, hint, hints, product, rounded_up
from secant.compiler.fusion import Group
from secant.compiler.views import View, dense_strides
from secant.core.registry import kernels
from secant.primitives.convolution import Geometry

WIDEST_BLOCK = 256  # channels


def has_narrow_groups(lowering: Lowering, filters: View, geometry: Geometry) -> bool:
    """Whether a vector holds several whole groups, each with as many outputs as inputs. The sizes must be fixed."""
    *window, width, out_channels = hints(filters.shape)
    lanes = lowering.target.lanes(filters.dtype)
    is_square = bool(window) and geometry.groups > 1 and width * geometry.groups == out_channels
    return is_square and width < lanes and lanes % width == 0


def _window(patches: View, geometry: Geometry, lanes: int, group_width: int = 1) -> tuple[Sliding, tuple[Axis, ...]]:
    """The window's last axis, and its rows with how they move the image and the filters. If that axis is too long to
    unroll, each of its taps is a row."""
    rank, channels = len(geometry.strides), geometry.groups * group_width
    window = patches.shape[rank + 1 :]
    strides = [patches.strides[rank + 1 :], tuple(stride * group_width for stride in dense_strides(window))]
    is_unrolled = hint(window[-2]) <= WIDEST_WINDOW
    rows = axes_of(window, strides, range(rank - is_unrolled))
    taps = hint(window[-2]) if is_unrolled else 1
    sliding = Sliding(taps, geometry.strides[-1], geometry.dilations[-1], lanes, channels % lanes != 0, group_width)
    return sliding, rows or (single_axis(2),)


@kernels.register(("cpu", "depthwise_conv"))
def lower_depthwise(lowering: Lowering, group: Group, x: View, filters: View, geometry: Geometry) -> None:
    x, filters, rank = channels_last(lowering, x), lowering.dense(filters), len(geometry.strides)
    patches = x.windows(filters.shape[:-2], geometry.strides, geometry.dilations)
    lanes, (group_width, channels) = lowering.target.lanes(x.dtype), hints(filters.shape[-2:])
    sliding, window_rows = _window(patches, geometry, lanes, group_width)
    lines = axes_of(patches.shape, [patches.strides], range(rank))
    block_pixels, block_channels, tasks = Computed.parts(3, _blocks, product(group.shape[:-1]), channels, lanes)
    epilogue, written = epilogue_of(lowering, group)
    epilogue = skipping_margins(lowering, group, epilogue, x, filters, geometry)
    arguments = depthwise.Depthwise(
        sliding,
        x.buffer,
        filters.buffer,
        offsets=(x.offset, filters.offset),
        pixels=(*(lines or [single_axis(1)]), Axis(patches.shape[rank], (patches.strides[rank],))),
        window_rows=window_rows,
        pixel_stride=x.strides[rank],
        channels=channels,
        block_pixels=block_pixels,
        block_channels=block_channels,
        destination=destination_of(group, epilogue, x),
        epilogue=epilogue,
    )
    lowering.steps.append(Launch(depthwise.depthwise_kernel, arguments, tasks, written))


def _blocks(pixels: int, channels: int, lanes: int) -> tuple[int, int, int]:
    """A task's pixels and channels, and the number of tasks."""
    even_share = ceil_divide(channels, ceil_divide(channels, WIDEST_BLOCK))
    width = min(rounded_up(even_share, 4 * lanes), rounded_up(channels, lanes))
    height = BLOCK_ELEMENTS // width // max(PIXELS) * max(PIXELS)
    return height, width, ceil_divide(pixels, height) * ceil_divide(channels, width)


@kernels.register(("cpu", "depthwise_gradients"))
def lower_gradients(lowering: Lowering, group: Group, x: View, dy: View, geometry: Geometry, window: Shape) -> None:
    x, dy, rank = channels_last(lowering, x), channels_last(lowering, dy), len(window)
    patches, out = x.windows(window, geometry.strides, geometry.dilations), lowering.result(group)
    lanes = CACHE_LINE // x.dtype.itemsize
    sliding, window_rows = _window(patches, geometry, lanes)
    batch, *lines, along = (Axis(dy.shape[axis], (patches.strides[axis], dy.strides[axis])) for axis in range(rank + 1))
    arguments = depthwise.DepthwiseGradient(
        sliding,
        x.buffer,
        dy.buffer,
        out.buffer,
        offsets=(x.offset, dy.offset),
        batch=batch,
        lines=tuple(lines),
        along=along,
        window_rows=window_rows,
        pixel_stride=x.strides[rank],
        channels=geometry.groups,
    )
    tasks = x.shape[0] * ceil_divide(geometry.groups, lanes)
    lowering.steps.append(Launch(depthwise.depthwise_gradient_kernel, arguments, tasks, [arguments.out]))
