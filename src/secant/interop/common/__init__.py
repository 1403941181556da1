"""Op semantics that several formats share."""
