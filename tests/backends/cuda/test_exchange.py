"""DLPack with another library that has a stream of its own. Its structs are written out here from dlpack.h."""

import ctypes as c
import gc

import numpy as np
import pytest

import secant as sc
from secant.backends.cuda.context import Context
from secant.backends.cuda.gpus import gpu_numbered
from tests.ops.checks import assert_exact

X = np.arange(24, dtype=np.float32).reshape(4, 6)
READ_ONLY, IS_COPIED = 1, 2
CODES = {"float32": (2, 32), "bfloat16": (4, 16), "int8": (0, 8), "bool": (6, 8)}
Deleter = c.CFUNCTYPE(None, c.c_void_p)


class Managed(c.Structure):
    """DLManagedTensorVersioned"""

    _fields_ = (
        *[("version", c.c_uint32 * 2), ("context", c.c_void_p), ("deleter", Deleter), ("flags", c.c_uint64)],
        *[("data", c.c_uint64), ("device", c.c_int32 * 2), ("ndim", c.c_int32)],
        *[("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16)],
        *[("shape", c.POINTER(c.c_int64)), ("strides", c.POINTER(c.c_int64)), ("byte_offset", c.c_uint64)],
    )


new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
address_in = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))
NAME = b"dltensor_versioned"
never_freed = []  # secant may call a deleter after its test has ended


class Foreign:
    """A view of an array that lies on the GPU once its stream has got that far."""

    def __init__(self, array, view=lambda x: x, ordinal=0):
        self.context, self.ordinal, self.deletions = Context(gpu_numbered(ordinal)), ordinal, 0
        with self.context:
            self.address = self.context.result_of("cuMemAlloc_v2", array.nbytes)
        self.write(array)
        part, (code, bits) = view(array), CODES[array.dtype.name]
        sizes = [(c.c_int64 * part.ndim)(*x) for x in (part.shape, [step // part.itemsize for step in part.strides])]
        deleter = Deleter(lambda _: setattr(self, "deletions", self.deletions + 1))
        layout = (2, ordinal), part.ndim, code, bits, 1, *sizes, part.ctypes.data - array.ctypes.data
        self.managed = Managed((1, 0), None, deleter, 0, self.address, *layout)
        never_freed.append(self)

    def write(self, array):
        with (context := self.context):
            pinned = context.result_of("cuMemHostAlloc", array.nbytes, 0)
            c.memmove(pinned, array.ctypes.data, array.nbytes)
            context.call("cuMemcpyHtoDAsync_v2", self.address, pinned, array.nbytes, context.stream)

    def finish(self):
        with self.context:
            self.context.call("cuStreamSynchronize", self.context.stream)

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, *, stream, **_):
        event = self.context.new_event()
        self.context.call("cuEventRecord", event, self.context.stream)
        self.context.call("cuStreamWaitEvent", stream, event, 0)
        return new_capsule(c.addressof(self.managed), NAME, None)


def consumed(tensor, **options):
    """The capsule's struct, and a function that waits for the consumer's copy of its numbers."""
    context = Context(gpu_numbered(tensor.__dlpack_device__()[1]))
    capsule = tensor.__dlpack__(stream=context.stream, max_version=(1, 0), **options)
    managed = Managed.from_buffer_copy(Managed.from_address(address_in(capsule, NAME)))
    shape = managed.shape[: managed.ndim]
    nbytes = int(np.prod(shape)) * managed.bits // 8
    with context:
        pinned = context.result_of("cuMemHostAlloc", nbytes, 0)
        context.call("cuMemcpyDtoHAsync_v2", pinned, managed.data + managed.byte_offset, nbytes, context.stream)

    def numbers():
        with context:
            context.call("cuStreamSynchronize", context.stream)
        return np.frombuffer(c.string_at(pinned, nbytes), tensor.dtype).reshape(shape)

    return managed, numbers


@pytest.mark.parametrize("dtype", [sc.float32, sc.bfloat16, sc.bool], ids=str)
@pytest.mark.parametrize(("copy", "flags"), [(None, IS_COPIED), (False, READ_ONLY)])
def test_a_consumer_waits_for_the_kernel(dtype, copy, flags):
    x = (sc.asarray(X, device="cuda") * 2).astype(dtype)
    with sc.debug.gpu_traffic() as traffic:
        managed, numbers = consumed(x, copy=copy)
    assert (managed.flags, managed.device[:], (managed.code, managed.bits)) == (flags, [2, 0], CODES[dtype.name])
    assert (managed.data == x.value.buffer.memory.blocks[0].address) == (copy is False) and not traffic.downloads
    assert_exact(numbers(), (X * 2).astype(dtype), dtype)


@pytest.mark.parametrize("copy", [None, False])
def test_memory_is_not_reused_or_overwritten_while_a_consumer_may_read_it(copy):
    x = sc.asarray(X, device="cuda") * 2
    _, numbers = consumed(x, copy=copy)
    x[0] = -1
    sc.jit(lambda: x.__iadd__(1) is None)()
    assert all((sc.asarray(X, device="cuda") + n).tolist() for n in range(3))
    assert_exact(numbers(), X * 2)


def test_a_tensor_that_is_still_on_the_host_is_exported_from_the_gpu_or_to_the_host():
    x = sc.asarray(X, device="cuda")
    assert_exact(consumed(x)[1](), X)
    assert_exact(np.from_dlpack(x + 1, device="cpu"), X + 1)
    with pytest.raises(sc.ExchangeError, match="copy=False"):
        np.from_dlpack(x + 1, device="cpu", copy=False)


VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-2, 1:],
    "row": lambda x: x[1, 1:],
}


@pytest.mark.parametrize("dtype", [sc.bfloat16, sc.int8], ids=str)
@pytest.mark.parametrize("view", VIEWS)
def test_an_import_waits_for_the_producer_and_is_a_copy(view, dtype):
    producer = Foreign(X.astype(dtype), VIEWS[view])
    with sc.debug.gpu_traffic() as traffic:
        x = sc.from_dlpack(producer)
    producer.write(np.zeros_like(X, dtype))
    producer.finish()
    assert x.device == "cuda" and not traffic.downloads
    assert_exact(x, VIEWS[view](X).astype(dtype), dtype)


def test_shared_memory_is_read_in_place_never_written_and_then_given_back():
    producer = Foreign(X)
    x = sc.from_dlpack(producer, copy=False)
    kept, same = sc.asarray(x, copy=True), sc.jit(lambda x: x.reshape(-1))(x)
    assert_exact(x * 2, X * 2)
    producer.write(X + 1)
    producer.finish()
    assert_exact(x * 2, (X + 1) * 2)
    assert_exact(kept, X)
    x[0] = same[0] = -5
    sc.jit(x.__iadd__)(1)
    assert_exact(sc.from_dlpack(producer), X + 1)
    del x, same
    gc.collect()
    sc.synchronize("cuda")
    assert producer.deletions == 2
    with pytest.raises(sc.ExchangeError, match="copy=False needs a contiguous array"):
        sc.from_dlpack(Foreign(X, np.transpose), copy=False)


def test_an_array_stays_on_its_gpu_unless_another_is_named(stand_in):
    for device, expected in ((None, "cuda:1"), ("cuda", "cuda")):
        x = sc.from_dlpack(Foreign(X, ordinal=1), device=device)
        assert (x.device, x.tolist()) == (expected, X.tolist())
