"""Estimates from other software, with a normal posterior."""
