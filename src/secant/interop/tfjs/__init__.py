"""TensorFlow.js models: their weights, and the graph models that its converter writes."""
