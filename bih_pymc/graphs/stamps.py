"""Marks on constrained models and their chains, which would give a fit of 1 if they were counted."""

from typing import Any

import pymc as pm

from bih_pymc.errors import ModelError

CONSTRAINED = "bih_constrained"
"""The name of a model's data, of a sampler's statistic, or of an attribute of the posterior."""
OTHER_STEP = "bih_step"
"""The statistic of our step methods when they have no constraint."""
STAMP = "_bih_stamp"
"""The attribute in which a builder leaves what it knows of its model."""


def require_unconstrained(model: pm.Model | None, idata: Any) -> None:
    """Refuse a model or chains that carry the mark."""
    remedy = "A Bayes factor needs the unconstrained model and its own chains."
    if model is not None and CONSTRAINED in model.named_vars:
        raise ModelError(f"This model was made by constrain(). {remedy}")
    for group in () if idata is None else idata.children.values():
        if CONSTRAINED in group.attrs or CONSTRAINED in group.data_vars:
            raise ModelError(f"These draws were made under a constraint. {remedy}")
