"""From a function to an ONNX file: trace it, translate its graph into ONNX nodes, serialize those, and write them."""
