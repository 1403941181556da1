"""`trace_reasons` says what changed."""

import numpy as np
import pytest

import secant as sc


def last_reason(function, *calls):
    jitted = sc.jit(function)
    for arguments in calls:
        jitted(*arguments)
    assert len(jitted.trace_reasons) == jitted.trace_count == len(calls)
    return jitted.trace_reasons[-1]


def ones(*shape, dtype=np.float32):
    return sc.asarray(np.ones(shape, dtype), device="reference")


@pytest.mark.parametrize(
    ("calls", "words"),
    [
        ([(ones(2), 1)], "first call"),
        ([(ones(2), 1), (ones(3), 1)], "Axis 0 of x is 3, where it was 2"),
        ([(ones(2), 1), (ones(3), 1), (ones(1), 1)], "Axis 0 of x is 1. Sizes of 0 and 1"),
        ([(ones(2), ones(2)), (ones(3), ones(3)), (ones(3), ones(4))], "Axis 0 of y is 4 and axis 0 of x is 3"),
        ([(ones(2), {"a": ones(2)}), (ones(2), {"a": ones(2, dtype=int)})], "y['a'] is int64 of rank 1"),
        ([(ones(2), "sum"), (ones(2), "mean")], "y selects the program, and is 'mean', where it was 'sum'"),
        ([(ones(2), [1]), (ones(2), [1, 2])], "nested differently"),
    ],
)
def test_a_change_in_the_arguments_is_named(calls, words):
    assert words in last_reason(lambda x, y: x + 1, *calls)


def test_a_guard_is_shown_with_the_line_that_left_it():
    def function(x):
        if x.shape[0] > 5:
            return x[:5]
        return x

    reason = last_reason(function, [ones(2)], [ones(3)], [ones(9)])
    assert "assumed n0 < 6, but n0, axis 0 of x, is 9" in reason
    assert reason.endswith(
        f"test_recompile_reasons.py, line {function.__code__.co_firstlineno + 1}: if x.shape[0] > 5:"
    )


def test_a_changed_attribute_is_named():
    layer = sc.nn.Dropout(0.5)
    jitted = sc.jit(layer)
    jitted(ones(3))
    layer.eval()
    jitted(ones(3))
    assert jitted.trace_reasons[-1] == "Dropout.training has changed."


def test_square_inputs_do_not_tie_height_to_width():
    jitted = sc.jit(lambda x: x * 2)
    assert [jitted(ones(*shape)).shape for shape in [(2, 2), (3, 3), (4, 7)]] == [(2, 2), (3, 3), (4, 7)]
    assert jitted.trace_count == 2
