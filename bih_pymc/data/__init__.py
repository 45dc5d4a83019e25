"""Frames and formulas, read into checked and labelled columns and a design."""
