import numpy as np
import pytest

import secant as sc
from secant.base.casting import cast


@pytest.mark.parametrize(("dtype", "sign", "top"), [(np.int64, 1, 62), (np.int64, -1, 54), (np.uint64, 1, 63)])
def test_a_long_integer_is_rounded_once_to_bfloat16(dtype, sign, top):
    """Through float64, the numbers beside the tie would become the tie."""
    tie, step = (1 << top) + (1 << top - 8), 1 << top - 7
    found = cast(np.array([sign * (tie + off) for off in (-1, 0, 1)], dtype), sc.bfloat16)
    assert [int(x) for x in found.astype(np.float64)] == [sign * ((1 << top) + up) for up in (0, 0, step)]
