"""The kernels of `composites/attention.py`: forward, for decoding, and backward. None of them stores all the scores."""
