"""TensorFlow.js models: their weights, the reader of graph models, and the writer of both kinds."""
