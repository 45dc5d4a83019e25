"""The normal linear model."""
