"""Importance sampling inside the constraints, for any density with a gradient."""
