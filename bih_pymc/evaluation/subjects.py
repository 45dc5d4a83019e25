"""Tell the kinds of model apart."""

from typing import Any

import pymc as pm
import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.evaluation.built import Built
from bih_pymc.evaluation.general import General
from bih_pymc.evaluation.stored import Stored
from bih_pymc.families.family import Family, stamp_of
from bih_pymc.graphs.bambi import bambi_view, is_bambi
from bih_pymc.graphs.view import View


def subject_of(model: Any, text: str) -> Built | General | Stored:
    """Wrap a model. Large variables get names only if the hypotheses' text mentions them."""
    if isinstance(model, Family):
        return Built(model, None, text)
    if stamp := stamp_of(model):
        return Built(stamp.family, model, text)
    if isinstance(model, pm.Model):
        return General(View.of(model, text), model)
    if is_bambi(model):
        return General(bambi_view(model, text), model)
    if isinstance(model, xr.DataTree):
        return Stored(model, text)
    raise ModelError(
        "The first argument must be a PyMC or Bambi model, a DataTree of draws or the result of "
        f"from_estimates(), not {type(model).__name__}. For a frame, use a builder such as anova()."
    )
