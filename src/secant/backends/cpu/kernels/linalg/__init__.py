"""Factorisations and linear systems of real matrices, computed in float64."""
