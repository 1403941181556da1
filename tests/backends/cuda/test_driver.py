import numpy as np
import pytest

from secant import nn
from tests.backends.gpu.checks import check, floats


@pytest.mark.parametrize("capability", [(7, 5), (8, 0), (8, 9), (9, 0), (10, 3), (12, 0)])
def test_each_generation_computes(cuda_variant, capability):
    device = cuda_variant(capability=capability)
    check(lambda x, y: nn.softmax(nn.relu(x @ y)) * np.float32(2), floats(40, 33), floats(33, 50), device=device)
