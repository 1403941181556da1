"""A device's memory: the pools of its blocks, and where each value resides."""
