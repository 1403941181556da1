"""The simulator names what a GPU would get wrong in silence."""

import ctypes

import numpy as np
import pytest

from secant.backends.cuda.library import Library as Binding
from tests.simulator.gpu import Gpu, Launch
from tests.simulator.library import Library
from tests.simulator.parsing import Fault, Kernel

# Each of 64 threads passes a word to its counterpart in the other warp.
SWAP = """.entry swap(.param .u64 data) {
    .reg .b32 %r<4>; .reg .b64 %rd<3>; .shared .align 4 .b8 words[256];
    ld.param.u64 %rd0, [data]; mov.u32 %r0, %tid.x; mad.wide.u32 %rd1, %r0, 4, %rd0; ld.global.b32 %r1, [%rd1];
    mad.lo.u32 %r2, %r0, 4, words; st.shared.b32 [%r2], %r1;
    bar.sync 0;
    xor.b32 %r3, %r0, 32; mad.lo.u32 %r2, %r3, 4, words; ld.shared.b32 %r1, [%r2]; st.global.b32 [%rd1], %r1;
}"""


def run(ptx=SWAP, size=256, written=256, is_freed=False):
    gpu = Gpu(capacity=1 << 16)
    address = gpu.heap.allocate(size)
    words = gpu.heap.view(address, min(size, written), is_written=True).view(np.int32)
    words[...] = range(len(words))
    if is_freed:
        gpu.heap.free(address)
    gpu.run(Launch(Kernel(ptx, "swap"), (1, 1, 1), (64, 1, 1), 0, [address.to_bytes(8, "little")]))
    return words.tolist()


def test_a_right_kernel_runs():
    assert run() == [number ^ 32 for number in range(64)]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"ptx": SWAP.replace("bar.sync 0;", "")}, "race"),
        ({"ptx": SWAP.replace("words[256]", "words[128]")}, "shared access out of bounds"),
        ({"ptx": SWAP.replace("%r1, [%rd1];", "%r1, [%rd1+2];")}, "misaligned"),
        ({"size": 252}, "out of bounds"),
        ({"written": 128}, "nothing wrote"),
        ({"is_freed": True}, "after free"),
    ],
)
def test_a_wrong_kernel_is_named(fault, message):
    with pytest.raises(Fault, match=message):
        run(**fault)


def test_a_wrong_call_is_named():
    stand_in = Library(Gpu(capacity=1 << 16))
    binding = Binding(stand_in)
    with pytest.raises(Fault, match="before cuInit"):
        binding.result_of("cuDeviceGetCount")
    binding.call("cuInit", 0)
    with pytest.raises(Fault, match="no current context"):
        binding.result_of("cuMemAlloc_v2", 4)
    with pytest.raises(KeyError):
        stand_in["cuMemAlloc"]  # the obsolete symbol
    truncating = stand_in["cuMemFree_v2"]
    truncating.argtypes = [ctypes.c_uint]
    with pytest.raises(Fault, match="wrong argtypes"):
        truncating(0)
