"""Estimation under constraints: a distribution, its transform, step methods and whole chains."""
