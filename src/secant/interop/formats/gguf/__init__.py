"""GGUF, the format of llama.cpp: a language model's weights, settings and tokenizer in one file."""
