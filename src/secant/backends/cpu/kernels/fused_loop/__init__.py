"""A whole `while_loop` over small arrays as one kernel, with its state in registers."""
