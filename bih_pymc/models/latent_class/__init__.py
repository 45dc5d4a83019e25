"""Latent class models of binary items."""
