"""From a graph to launches, whose sizes are still symbolic. Each becomes dispatches once they are known."""
