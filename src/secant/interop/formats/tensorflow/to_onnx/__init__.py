"""What TensorFlow's ops become in an ONNX file, where tracing them is not enough."""
