"""The checked and labelled sufficient statistics of each family."""
