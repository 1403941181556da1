"""Transforms: functions that take a function and give another."""

from secant.transforms.control import checkpoint, cond, scan, while_loop
from secant.transforms.custom import custom_jvp, custom_vjp
from secant.transforms.derivatives import grad, jvp, stop_gradient, value_and_grad, vjp
from secant.transforms.jacobians import hessian, jacfwd, jacrev
from secant.transforms.jit import jit
from secant.transforms.spec import Spec
from secant.transforms.traced import trace
from secant.transforms.vmap import vmap

__all__ = [
    "Spec",
    "checkpoint",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "grad",
    "hessian",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "scan",
    "stop_gradient",
    "trace",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
