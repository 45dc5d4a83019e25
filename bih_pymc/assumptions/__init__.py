"""Checks of what a model assumes of its errors, and the one adjustment for those that fail.

A mean's estimate survives unequal variances, overdispersion and dependent rows. Its standard error does
not, and a Bayes factor is exponential in that error. So:

1. Each assumption gets a test (`variances.py`, `serial.py`, `mixed.py`). The evidence against it sets
   a weight between 0 and 1 (`checks.py`), which is exactly 0 for most sound data.
2. Where a weight is positive, a sandwich estimates the coefficients' covariance anew (`sandwich.py`).
3. The likelihood's curvature is moved to that covariance, as far as the weight says, and its tails are
   widened for the sandwich's degrees of freedom (`adjustment.py`).

`rows.py` takes these steps for a regression, and `mixed.py` for one with random effects. Some failures
change what a coefficient means, and no error mends them (`proportionality.py`).
"""
