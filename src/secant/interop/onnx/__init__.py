"""ONNX: its reader and its ops."""
