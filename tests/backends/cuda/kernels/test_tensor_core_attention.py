"""Attention on tensor cores, against the op's decomposition in float64.

`tests/backends/gpu/test_attention.py` takes them through every option in float32.
"""

import pytest

from secant.backends.gpu.kernels.attention import tiles
from secant.base.dtypes import bfloat16, float16
from tests.backends.gpu.test_attention import CASES, CAUSAL, check, operands, per_sequence


def precisions(launched):
    """Of each kernel that works on blocks. None is the portable one."""
    blocks = [arguments.block for name, arguments in launched if name in ("tile_kernel", "query_kernel", "key_kernel")]
    return [block.tiles.args[0].left.name if block.threads == 128 else None for block in blocks[-3:]]


@pytest.mark.parametrize(
    ("dtype", "widths", "expected", "tolerance"),
    [
        (bfloat16, (64, 64), ["bfloat16"] * 3, 1e-2),
        (bfloat16, (37, 83), ["bfloat16"] * 3, 1e-2),
        (float16, (24, 32), ["float16", "float32", "float32"], 1e-3),
        ("float32", (128, 100), ["float32"] * 3, 5e-6),
        ("float32", (8, 132), [None] * 3, 5e-6),
    ],
)
def test_each_precision_and_width(dtype, widths, expected, tolerance, device_with, launched):
    x = operands(35, 70, 2, 1, widths, dtype, kv_lengths=per_sequence(67, 20))
    check(device_with("wgmma", "mma"), x, CAUSAL, with_gradients=True, tolerance=tolerance)
    assert precisions(launched) == expected


def test_long_sequences_are_split_and_combined(monkeypatch, device_with, launched):
    monkeypatch.setattr(tiles, "MOST_ITERATIONS", 200)
    check(device_with("mma", "wgmma"), operands(40, 70, 1, 1), CAUSAL, with_gradients=True)
    assert "combining_kernel" in dict(launched)


def test_decoding_shares_out_the_keys(device_with, launched):
    check(device_with("wgmma", "mma"), *CASES["decoding"], with_gradients=False)
    assert dict(launched)["tile_kernel"].block is tiles.DECODING and dict(launched)["tile_kernel"].grid[0] > 1
