"""Masses of orders and bounds on independent parameters, by quadrature."""
