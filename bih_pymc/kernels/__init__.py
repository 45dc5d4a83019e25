"""Compiled inner loops.

numba's cache does not notice a change in another file, so kernels that call each other stay
together. They use plain loops, which compile several times faster than array expressions.
"""
