"""The source graph, which is the same for every format, with its op table, analysis and editing."""
