"""The one place that tells the kinds of model apart."""

from collections.abc import Mapping
from dataclasses import replace

import pymc as pm
import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.models.base import Family, stamp_of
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
    source, word = _plain(model), trust_prior_draws
    return replace(source, idata=idata, prior=prior, potentials=potentials, trust_prior_draws=word)


def _plain(model: AnyModel) -> Source:
    if isinstance(model, Source):
        return model
    if isinstance(model, Family):
        return FamilySource(model)
    if stamp := stamp_of(model):
        return BuilderSource(stamp.family, model, stamp)
    if isinstance(model, pm.Model):
        return PyMCSource.of(model)
    if is_bambi(model):
        return BambiSource.of(model)
    if isinstance(model, xr.DataTree):
        return DrawsSource(model)
    hint = "For a frame, use a builder such as anova()."
    if hasattr(model, "cov_params"):
        hint = "For a statsmodels fit, pass from_estimates(fit.params, fit.cov_params(), fit.nobs)."
    elif hasattr(model, "findings"):
        hint = "A result has its model in .model."
    elif isinstance(model, str | dict | list):
        hint = "The model comes first, and the hypotheses second."
    raise ModelError(
        "The first argument must be a PyMC or Bambi model, a DataTree of draws or the result of "
        f"from_estimates(), not {type(model).__name__}. {hint}"
    )
