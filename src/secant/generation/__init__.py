"""Generating text from a language model: sampling, the KV cache, and streaming."""

from secant.generation.generating import generate

__all__ = ["generate"]
