"""Graph rewrites that every target shares."""
