"""TensorFlow.js models: graph models, which have TensorFlow's ops, and layers models, which have Keras's."""
