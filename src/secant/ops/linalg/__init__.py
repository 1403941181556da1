"""Linear algebra. A matrix lies in the last two axes, and any axes before those make a stack."""
