collect_ignore = ["make_models.py"]  # it needs TensorFlow
