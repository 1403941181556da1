"""The page for people who come from TensorFlow.js is current, and what it says of derivatives is true."""

import functools
import re

import pytest

import secant as sc
from scripts import tensorflowjs as page
from tests.ops.checks import as_list, is_inexact
from tests.ops.samples import SAMPLES, WITHOUT_TENSORS

ROWS = {kernel: row for kernel in page.KERNELS if (row := page.row_for(kernel)).function}

# Those whose size depends on their floats, so that they have no sample. tests/ops/test_tfjs.py differentiates them.
DIFFERENTIATED_APART = {"NonMaxSuppressionV5", "RaggedRange"}


def test_the_page_is_current():
    assert page.PAGE.read_text(encoding="utf-8") == page.page(), "run: python scripts/tensorflowjs.py"


def test_the_tables_name_only_kernels():
    tables = (page.WITH_GRADIENT, page.IN_TENSORFLOW, page.FUNCTIONS, page.GRADIENT_OF, page.FUSION_OF, page.NOTES)
    assert set().union(*tables, page.NOT_NEEDED, page.ZERO_DERIVATIVE, page.NO_DERIVATIVE) <= set(page.KERNELS)


def test_every_function_on_the_page_exists_and_its_example_runs():
    for path in re.findall(r"\bsc\.([\w.]*\w)", page.page()):
        functools.reduce(getattr, path.split("."), sc)
    exec(re.search(r"```python\n(.*?)```", page.page(), re.DOTALL)[1], {})


def test_every_kernel_with_a_gradient_has_a_function_with_a_sample():
    sampled = {sample.op for sample in SAMPLES}
    assert {ROWS[kernel].function.removeprefix("nn.") for kernel in page.WITH_GRADIENT} <= sampled


def derivative_of(sample):
    """What the sample shows when each of its floats moves."""
    dtype = sc.complex64 if sample.op == "imag" else sample.dtypes[0]
    arguments = [sc.asarray(x, device="reference") for x in sample.draw(dtype)]

    def floats(at, x):
        return list(filter(is_inexact, as_list(sample.call(sc, *arguments[:at], x, *arguments[at + 1 :]))))

    if not any(map(is_inexact, as_list(sample.call(sc, *arguments)))):
        return "none"
    slopes = [sc.jvp(functools.partial(floats, at), [x], [x * x])[1] for at, x in enumerate(arguments) if is_inexact(x)]
    if not any(sc.any(slope != 0) for each in slopes for slope in each):
        return "zero"
    return "yes" if sample.differentiable else "untested"


@pytest.mark.parametrize("kernel", ROWS)
def test_the_derivative_is_as_the_page_says(kernel):
    """The table of samples checks each "yes" against finite differences."""
    name = ROWS[kernel].function.removeprefix("nn.")
    found = {derivative_of(sample) for sample in SAMPLES if sample.op == name}
    if not found:
        assert name in WITHOUT_TENSORS or name.startswith("random.")
        found = {"yes" if kernel in DIFFERENTIATED_APART else "none"}
    assert ROWS[kernel].derivative == min(found, key=["yes", "untested", "zero", "none"].index)
