"""The kernels of `composites/attention.py`, whose scores never reach memory. They follow Dao, "FlashAttention-2"."""
