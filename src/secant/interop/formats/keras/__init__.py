"""Keras: the readers and writers of `.h5` and `.keras` files, and the table of layers."""
