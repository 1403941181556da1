"""Language models: one decoder for all families, its configuration, and tokenizers. Formats only supply the weights."""
