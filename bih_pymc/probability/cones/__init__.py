"""Estimates under linear constraints, and the dimension of the cone that those leave."""
