"""TensorFlow: the readers of its graphs, and its ops."""
