"""The description of a regression, from which its PyMC model and all its solvers derive."""
