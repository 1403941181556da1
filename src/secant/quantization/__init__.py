"""Quantization, for every format and back end. A format only describes its weights, as a `Quantized` of some `Scheme`.

The four composites `quantize`, `dequantize`, `quantized_matmul` and `quantized_conv` decompose into primitives, so they
work everywhere. `compiler/passes/quantized.py` finds them in graphs, and a back end may give them kernels.
"""
