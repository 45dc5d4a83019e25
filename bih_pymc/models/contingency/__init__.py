"""Contingency tables."""
