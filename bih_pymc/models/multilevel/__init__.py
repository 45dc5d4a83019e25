"""The solver of models whose coefficients are normal given a few variances: two-level ones, and meta-analyses."""
