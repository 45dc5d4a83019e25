"""The solver of two-level models and meta-analyses, whose coefficients are normal given a few variances."""
