"""Keras `.h5` and `.keras` files and TensorFlow.js layers models, which share one table of layers."""
