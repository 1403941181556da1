"""What every layer shares: dtypes, sizes, errors, settings and trees of values."""
