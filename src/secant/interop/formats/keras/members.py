"""The names of the files in a `.keras` zip, or in the folder that it unpacks to."""

CONFIG, WEIGHTS, ASSETS = "config.json", "model.weights.h5", "assets"
