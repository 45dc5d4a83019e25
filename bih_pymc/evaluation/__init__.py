"""The public calls that take a model and hypotheses."""
