"""Sequential Monte Carlo, the last resort for a rare event, a density or a marginal likelihood."""
