"""Any likelihood around a linear predictor, with or without crossed and nested effects."""
