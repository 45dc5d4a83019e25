"""The mass of a hypothesis under distributions that are normal, or normal given some variances.

The work is done in three layers, from the top:

1. A distribution conditions on the equalities, and averages over its variances: `gaussian` and
   `mixture` (one variance, by quadrature), `variances` (one for each group), `averaging`
   (covariance matrices) and `scaled` (a prior, whose variances can be drawn).
2. `unions` cuts the inequalities into disjoint cells, and takes the smaller side of the boundary.
3. `cells` gives a cell's mass under a whole batch of normals: exactly where it can, and else by
   `importance` sampling.
"""
