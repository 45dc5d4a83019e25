"""Simulations that check the probabilities, the samplers and the reported errors."""
