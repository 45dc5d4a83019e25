"""Compiled inner loops. They use plain loops, which compile several times faster than arrays."""
