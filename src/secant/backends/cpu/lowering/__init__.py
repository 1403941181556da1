"""From fused groups to kernel launches, one file for each kind of op."""
