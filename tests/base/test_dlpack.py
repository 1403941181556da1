import ctypes

import pytest

import secant as sc

READ_ONLY, IS_COPIED = 1, 2  # as dlpack.h has them
FLAGS_OFFSET = 24  # in a DLManagedTensorVersioned

address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@pytest.mark.parametrize("dtype", [sc.float32, sc.bfloat16])
@pytest.mark.parametrize(("copy", "flags"), [(None, IS_COPIED), (True, IS_COPIED), (False, READ_ONLY)])
def test_a_capsule_says_whether_it_is_a_copy(dtype, copy, flags):
    capsule = sc.ones(3, dtype=dtype).__dlpack__(max_version=(1, 0), copy=copy)
    assert ctypes.c_uint64.from_address(address_in(capsule, b"dltensor_versioned") + FLAGS_OFFSET).value == flags
