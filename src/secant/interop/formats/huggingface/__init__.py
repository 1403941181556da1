"""Hugging Face folders of language models, as transformers and PEFT read and write them."""
