"""The sizes past which hypotheses are refused. They lie far above real use, and keep reading to seconds."""

CHARACTERS = 100_000
NESTING = 50
CONSTRAINTS = 10_000
SHARED_USES = 100
"""A parameter in more constraints than this is taken for one that all clusters share, such as their mean."""
PARAMETERS = 1_000
"""Those that a hypothesis links to one another. A constraint of its own on each cluster links none."""
HYPOTHESES = 100
ALTERNATIVES = 256
LARGEST = 1e60
"""For any number, so that products of squares stay finite."""
