"""Repeated measures with an unstructured covariance."""
