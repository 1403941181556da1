"""TensorFlow Lite (LiteRT) models, and MediaPipe's bundles of them."""
