import pytest

import secant as sc
from secant.backends.cuda.gpus import name_of, usable_gpus
from secant.backends.cuda.kernels.families import WITH_FAST_TF32, WITH_WGMMA


@pytest.fixture
def device_with(pytestconfig, launched):
    """`device_with("mma", "wgmma")` has all the tensor-core kernels, and multiplies matrices by the first of these
    instructions that some GPU uses. The simulator has a GPU for each."""
    gpus = {
        "wgmma" if x.capability in WITH_WGMMA else "mma": x for x in usable_gpus() if x.capability in WITH_FAST_TF32
    }

    def choose(*instructions):
        names = [name_of(gpus[instruction].ordinal) for instruction in instructions if instruction in gpus]
        if not names and pytestconfig.option.cuda == "hardware":
            pytest.skip(f"no GPU here multiplies float32 by {' or '.join(instructions)}")
        sc.synchronize(names[0])
        launched.clear()  # of the check on first use
        return names[0]

    return choose
