"""Named ops that are made of primitives. A back end may give one a kernel, and an exporter may keep it whole."""
