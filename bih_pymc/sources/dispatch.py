"""The one place that tells the kinds of model apart."""

from collections.abc import Mapping
from dataclasses import replace

import pymc as pm
import xarray as xr

from bih_pymc.assumptions.adjustment import ESTIMATES
from bih_pymc.errors import ModelError
from bih_pymc.graphs.stamps import has_other_observations
from bih_pymc.models.base import Family, stamp_of
from bih_pymc.models.estimates.fits import from_fit, is_from_statsmodels
from bih_pymc.priors.prior import Prior
from bih_pymc.sources.bambi import BambiSource, is_bambi
from bih_pymc.sources.base import AnyModel, Source
from bih_pymc.sources.builder import BuilderSource
from bih_pymc.sources.draws import DrawsSource
from bih_pymc.sources.family import FamilySource
from bih_pymc.sources.pymc_model import PyMCSource


def source_of(
    model: AnyModel,
    *,
    idata: xr.DataTree | None = None,
    prior: Prior | None = None,
    potentials: Mapping[str, str] | None = None,
    trust_prior_draws: bool = False,
) -> Source:
    """Wrap the first argument of a call, with those that say which prior and posterior it means."""
    return replace(
        _plain(model),
        idata=idata,
        prior=prior,
        potentials=potentials,
        trust_prior_draws=trust_prior_draws,
    )


def _plain(model: AnyModel) -> Source:
    if isinstance(model, Source):
        return model
    if isinstance(model, Family):
        return FamilySource(family=model)
    if isinstance(model, pm.Model) and has_other_observations(model, ESTIMATES):
        raise ModelError(
            "This model's likelihood was adjusted for the data that it was built on, and it now has "
            "others. Build it on the new data, or with robust=False."
        )
    if stamp := stamp_of(model):
        return BuilderSource(family=stamp.family, model=model, stamp=stamp)
    if isinstance(model, pm.Model):
        return PyMCSource.of(model)
    if is_bambi(model):
        return BambiSource.of(model)
    if is_from_statsmodels(model):
        return FamilySource(family=from_fit(model))
    if isinstance(model, xr.DataTree):
        return DrawsSource(model)
    hint = "For a frame, use a builder such as anova()."
    if hasattr(model, "params"):
        hint = "For a fit of other software, pass from_estimates(estimates, cov, n)."
    elif hasattr(model, "findings"):
        hint = "A result has its model in .model."
    elif isinstance(model, str | dict | list):
        hint = "The model comes first, and the hypotheses second. pool() joins imputed data sets."
    raise ModelError(
        "The first argument must be a PyMC or Bambi model, a DataTree of draws, a statsmodels fit "
        f"or the result of from_estimates(), not {type(model).__name__}. {hint}"
    )
