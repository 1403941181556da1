"""One folder for each file format. `record` says what a format is, and `registry` lists them."""
