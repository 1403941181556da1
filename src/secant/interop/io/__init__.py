"""Finding and reading a model's files: on disk, in a zip or on the Hub."""
