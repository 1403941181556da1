"""The portable kernels. Each `run_*` is given actual sizes, picks a variant of its kernel, and adds the dispatches."""
