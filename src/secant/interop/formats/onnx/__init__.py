"""ONNX: its reader, its ops and its writers."""
