"""From a function or a Module to an ONNX file: trace it, translate its graph into ONNX nodes, and write those."""
