"""How a thin function gets its name in errors, and its method on Tensor."""

from secant.base.errors import Function
from secant.ops._support.dispatch_cache import cached, naming_errors
from secant.tensor import Tensor


def thin(function: Function) -> Function:
    return naming_errors(function.__name__, function)


def method(function: Function) -> Function:
    """A function whose first argument is a tensor."""
    setattr(Tensor, function.__name__, public := thin(function))
    return public


def cached_method(function: Function) -> Function:
    """A method that only computes tensors, in several steps, so that a call is worth caching as one program."""
    setattr(Tensor, function.__name__, public := cached(function.__name__, function))
    return public
