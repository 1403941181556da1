"""Running a source graph: the interpreter, and its graph breaks."""
