"""The other meanings of a primitive: a node in a graph, a forward derivative, a transpose."""
