"""The multivariate normal regression, which serves repeated measures and several outcomes alike.

Each of n people has m scores, of which some may be missing, and k predictors. Their scores are
`Normal(predictors @ B, Sigma)`. The coefficients B have the shape (k, m), and are flattened row by row.
"""
