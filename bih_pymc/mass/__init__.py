"""The mass of a hypothesis under a distribution, in logarithms and with its error."""
