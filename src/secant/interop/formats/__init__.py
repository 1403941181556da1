"""One folder for each file format."""
