"""Model: a source graph as a Module, with its inputs, modes and adapters."""
