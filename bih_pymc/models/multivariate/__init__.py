"""Several normal outcomes with correlated errors."""
