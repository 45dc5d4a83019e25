"""Several correlated scores of each person, as repeated measures and several outcomes have them."""
