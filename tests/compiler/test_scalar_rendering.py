"""Every primitive has a program, which stays portable and gives the same bits however it is rendered."""

import re

import numpy as np
import pytest

from secant.backends.llvm.builder import Module
from secant.backends.llvm.codegen import compile_ir
from secant.backends.llvm.targets import INSTRUCTION_SETS
from secant.base.dtypes import (
    ALL,
    bfloat16,
    bool_,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int64,
    uint64,
)
from secant.base.errors import DTypeError
from secant.compiler.scalar import program_for
from secant.compiler.scalar.program import Loop, Scalar, constant
from secant.core.registry import primitives
from secant.core.value import ArrayType
from tests.compiler.scalar_kernels import add_map, assert_same, run, samples

BINARY = {
    *("add", "subtract", "multiply", "divide", "chain", "pow", "floor_divide", "remainder", "fmod", "complex"),
    *("hypot", "atan2", "logaddexp", "maximum", "minimum", "copysign", "nextafter", "zeta", "threefry"),
    *("equal", "not_equal", "less", "less_equal", "scale"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"),
}
KEYED = {"gamma_variate": 1, "poisson_variate": 1, "binomial_variate": 2}  # how many operands follow the key


def uses(dtype):
    """Each elementwise primitive that takes this dtype: its name, operand dtypes, parameters and result dtype."""
    for name, primitive in primitives.items():
        if primitive.family != "elementwise":
            continue
        dtypes = (bool_, dtype, dtype) if name == "where" else (dtype,) * (2 if name in BINARY else 1)
        dtypes = (uint64, *dtypes * KEYED[name]) if name in KEYED else dtypes
        for params in [{"dtype": target} for target in sorted(ALL, key=str)] if name == "convert" else [{}]:
            try:
                yield name, dtypes, params, primitive.type_rule(*(ArrayType((), d) for d in dtypes), **params).dtype
            except DTypeError:
                continue


def steps(program):
    """Every step, those of loops and portable forms included."""
    seen, waiting = set(), [program]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += node.operands
            if isinstance(node.detail, Scalar):
                waiting.append(node.detail)
            elif isinstance(node.detail, Loop):
                waiting += [*node.detail.first, node.detail.condition, *node.detail.updates]
    return seen


@pytest.mark.parametrize("dtype", sorted(ALL, key=str), ids=str)
def test_every_primitive_has_a_program_of_the_right_dtype(dtype):
    for name, dtypes, params, result in uses(dtype):
        assert program_for(name, *dtypes, **params).dtype == result, name


def test_float32_programs_use_only_32_bit_numbers_and_no_library():
    for name, dtypes, params, _ in uses(float32):
        if name not in ("convert", "complex", *KEYED):
            program = program_for(name, *dtypes, **params)
            assert all(node.dtype.itemsize <= 4 and node.step != "library" for node in steps(program)), name


def test_equal_steps_are_one_object():
    one = constant(1, float32)
    assert one + 2 is one + 2.0
    assert one + 0.0 is not one + -0.0


@pytest.mark.parametrize("target", INSTRUCTION_SETS, ids=lambda target: target.name)
def test_compiles_for_every_instruction_set_with_no_compiler_runtime(target):
    module = Module(target)
    cases = [*uses(float32), *(use for dtype in (float16, bfloat16, float64, int64) for use in uses(dtype) if use[2])]
    cases += [use for dtype in (int8, int64, complex128) for use in uses(dtype) if use[0] in ("pow", "where", "fmod")]
    for i, (name, dtypes, params, _) in enumerate(cases):
        add_map(module, f"map{i}", name, dtypes, target.vector_bytes // 4, **params)
    assembly = compile_ir(str(module), target, assembly=True).decode()
    assert not re.findall(r"\b(?:callq?|bl)\s+(_?__\w+|_?fmaf?\b)", assembly)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("tan", float32), ("fmod", float32), ("exp", float16), ("sin", float64), ("pow", int8), ("divide", complex64)],
    ids=str,
)
def test_a_lane_depends_on_neither_its_neighbours_nor_their_number(name, dtype):
    operands = samples(dtype, 2 if name in BINARY else 1, count=500)
    alone = run(name, *operands, lanes=1)
    order = np.random.default_rng(0).permutation(len(alone))
    for lanes in (2, 8, 16, 32):
        shuffled = [x[order] for x in operands]
        assert_same(run(name, *shuffled, lanes=lanes), alone[order], *shuffled)
