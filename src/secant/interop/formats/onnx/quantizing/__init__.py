"""`sc.quantize` for ONNX graphs. Each scheme is written in the form that ONNX Runtime runs fastest."""
