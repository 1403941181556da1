"""Runs compiled graphs: a program is a list of stages, and a stage on the device has a plan for each size."""
