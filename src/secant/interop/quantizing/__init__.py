"""`sc.quantize`. A format does the work for graphs, since the fast forms are its own."""
