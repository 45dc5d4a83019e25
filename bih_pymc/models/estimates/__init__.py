"""Estimates from other software, with a normal or Student-t posterior."""
