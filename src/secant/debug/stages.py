"""What the compiler makes of a function: its optimised graph, and its code."""

from collections.abc import Callable, Sequence
from typing import Any

from secant.base.errors import ArgumentError, DTypeError
from secant.core.graph import Graph
from secant.ops._support.arguments import as_choice
from secant.transforms.traced import TracedFunction, trace


def graph_of(fun: Callable[..., Any] | Graph, examples: Sequence[Any]) -> Graph:
    if isinstance(fun, TracedFunction) and not examples:
        return fun.graph
    if isinstance(fun, Graph):
        if examples:
            raise ArgumentError("a graph has its types already. Pass it alone.")
        return fun
    if not callable(fun):
        raise DTypeError(f"fun must be a function or a graph, not {type(fun).__name__}. Pass f and x, not f(x).")
    return trace(fun, *examples).graph


def optimized(fun: Callable[..., Any] | Graph, *examples: Any) -> Graph:
    """The graph that the CPU's kernels are made from, for arguments like these or for what `sc.trace` gave.

    >>> print(sc.debug.optimized(lambda x: sc.exp(x.T.T) * sc.exp(x) / 4, sc.ones((2, 3))))
    graph(v0: float32[2, 3]):
      v1: float32[2, 3] = exp(v0)
      v2: float32[2, 3] = multiply(v1, v1)
      v3: float32[2, 3] = multiply(v2, 0.25)
      return v3
    """
    from secant.backends.cpu.passes.optimize import optimize

    return optimize(graph_of(fun, examples))


def generated_code(fun: Callable[..., Any] | Graph, *examples: Any, language: str = "ir") -> str:
    """The code of each kernel, under a line that names its ops: the CPU's LLVM "ir" or "assembly", or for a GPU
    "wgsl" or "ptx". PTX is a whole module for each kernel, for the GPU that "cuda" names or else for an H100.

    >>> "llvm.sqrt" in sc.debug.generated_code(sc.sqrt, sc.ones(100))
    True
    >>> "@compute" in sc.debug.generated_code(sc.sqrt, sc.ones(100), language="wgsl")
    True
    >>> "sqrt.rn.f32" in sc.debug.generated_code(sc.sqrt, sc.ones(100), language="ptx")
    True
    """
    from secant.backends.cpu.listing import listing
    from secant.backends.cuda.backend import ptx_listing
    from secant.backends.gpu.listing import listing as gpu_listing
    from secant.backends.webgpu import driver, wgsl

    graph, language = graph_of(fun, examples), as_choice(language, "language", ("ir", "assembly", "wgsl", "ptx"))
    if language == "ptx":
        return ptx_listing(graph)
    if language == "wgsl":
        return gpu_listing(graph, driver.PORTABLE, wgsl.render)
    return listing(graph, assembly=language == "assembly")
