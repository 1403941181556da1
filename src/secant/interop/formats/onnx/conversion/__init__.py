"""Any Module as an ONNX file. It is traced, but a loaded model in it keeps what a trace would lose."""
