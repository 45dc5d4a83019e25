"""Frames and formulas, turned into checked and labelled sufficient statistics."""
