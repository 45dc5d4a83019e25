"""The laws of the default prior, and the families that must obey them."""
