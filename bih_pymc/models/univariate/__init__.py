"""The one family of all regressions with a single outcome, and the order of its solvers."""
