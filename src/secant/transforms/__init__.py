"""Transforms: functions that take a function and give another."""

from secant.transforms.derivatives import grad, jvp, stop_gradient, value_and_grad, vjp
from secant.transforms.jit import jit
from secant.transforms.spec import Spec
from secant.transforms.traced import trace

__all__ = ["Spec", "grad", "jit", "jvp", "stop_gradient", "trace", "value_and_grad", "vjp"]
