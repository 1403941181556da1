"""Graph rewrites that only the CPU needs."""
