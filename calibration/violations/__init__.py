"""How often a true null is rejected on synthetic data that break a model's assumptions.

`kinds.py` lists the kinds of data, and `__main__.py` runs them. Both use public names alone, so that they
also run on an earlier release.
"""
