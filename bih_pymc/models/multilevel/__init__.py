"""The two-level linear model."""
