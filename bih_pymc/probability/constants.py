"""The tuning constants that mean the same wherever they are used."""

import math

BATCH_SIZE = 2**20
"""The most numbers in one work array. At 8 MB, memory stays flat and Python's overhead is negligible."""

CACHED_BATCH_SIZE = 2**15
"""The most numbers in a work array that is passed over many times. At 256 kB it stays in the cache."""

RANK_TOLERANCE = 1e-9
"""The relative size below which the result of some linear algebra counts as zero.

Rounding is 1e-16, so this allows for a condition number of 1e7. No coefficient that a user types is so small.
"""

HALF_VARIANCE = 1 / math.sqrt(2)
"""The factor on a standard error that splits its variance between two independent estimates."""
