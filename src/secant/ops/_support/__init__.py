"""What the public ops share: converting operands, checking arguments, and dispatch."""
