"""Transforms: functions that take a function and give another."""

from secant.transforms.control import checkpoint, cond, scan, while_loop
from secant.transforms.custom import custom_jvp, custom_vjp
from secant.transforms.derivatives import grad, jvp, stop_gradient, value_and_grad, vjp
from secant.transforms.derived_control import associative_scan, fori_loop, switch
from secant.transforms.jacobians import hessian, jacfwd, jacrev
from secant.transforms.jit import jit
from secant.transforms.spec import Spec
from secant.transforms.traced import trace
from secant.transforms.trees import tree_flatten, tree_leaves, tree_map, tree_unflatten
from secant.transforms.vmap import vmap

__all__ = [
    "Spec",
    "associative_scan",
    "checkpoint",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "fori_loop",
    "grad",
    "hessian",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "scan",
    "stop_gradient",
    "switch",
    "trace",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_unflatten",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
