"""The builders: each turns data into a PyMC model that remembers its sufficient statistics."""
