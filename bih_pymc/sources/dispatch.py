"""Tell the kinds of model apart."""

from collections.abc import Mapping
from typing import Any

import pymc as pm
import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.graphs.lowering import in_plain_tensors
from bih_pymc.graphs.redundancy import without_implied_equalities
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.hypotheses.reader import Hypotheses, named_variables, read_hypotheses, read_one
from bih_pymc.models.base import Family, stamp_of
from bih_pymc.priors.prior import Prior
from bih_pymc.sources.bambi import bambi_view, is_bambi
from bih_pymc.sources.builder import Built
from bih_pymc.sources.draws import Stored
from bih_pymc.sources.pymc_model import General

type Subject = Built | General | Stored
"""Each has `parameters`, and can `analyse` some hypotheses."""


def subject_of(model: Any) -> Subject:
    """Wrap a model. Large variables get names only if the hypotheses' text mentions them."""
    if isinstance(model, Family):
        return Built(model, None)
    if stamp := stamp_of(model):
        return Built(stamp.family, model)
    if isinstance(model, pm.Model):
        return General(View.of(in_plain_tensors(model)), model)
    if is_bambi(model):
        return General(bambi_view(model), model)
    if isinstance(model, xr.DataTree):
        return Stored(model)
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


def read_against(
    model: Any,
    hypotheses: Hypotheses,
    delta: float | None,
    define: Mapping[str, str] | None,
    prior: Prior | None,
) -> tuple[Subject, list[Hypothesis]]:
    """Wrap a model as a prior and some hypotheses need it, and read those against it."""
    subject = _for_call(model, hypotheses, delta, define, prior)
    read = read_hypotheses(hypotheses, subject.parameters, delta, define)
    return subject, [_reduced(subject, each) for each in read]


def _reduced(subject: Subject, hypothesis: Hypothesis) -> Hypothesis:
    """Drop the equalities that the model's graph makes redundant."""
    if isinstance(subject, General):
        return without_implied_equalities(subject.view, hypothesis)
    if isinstance(subject, Built) and subject.model and not subject.family.covers(hypothesis):
        return without_implied_equalities(subject.view(subject.model), hypothesis)
    return hypothesis


def _for_call(
    model: Any,
    hypotheses: Hypotheses | None,
    delta: float | None,
    define: Mapping[str, str] | None,
    prior: Prior | None,
) -> Subject:
    def named(parameters: Parameters) -> set[str]:
        if hypotheses is None:
            return set()
        found = named_variables(hypotheses, parameters, define)
        if any(not parameters.variables[name].axes for name in found):
            # The text may take a scalar for a slice, which only its grammar shows.
            read_hypotheses(hypotheses, parameters, delta, define)
        return found

    subject = subject_of(model)
    return subject.for_call(prior, named) if isinstance(subject, Built) else subject


def whole_model(subject: Subject) -> Built | General:
    """Refuse draws that come without their model."""
    if isinstance(subject, Stored):
        raise ModelError("This needs the model itself, not its draws.")
    return subject


def model_and_hypothesis(
    model: Any,
    text: str | None,
    delta: float | None,
    define: Mapping[str, str] | None,
    prior: Prior | None,
) -> tuple[Built | General, Hypothesis]:
    """Wrap a model that is more than its draws, and read one hypothesis against it."""
    subject = whole_model(_for_call(model, text, delta, define, prior))
    return subject, _reduced(subject, read_one(text, subject.parameters, delta, define))


def view_under(subject: Built | General, hypothesis: Hypothesis, prior: Prior | None) -> View:
    """Return the view of a model under the prior that a hypothesis calls for."""
    if isinstance(subject, Built):
        return subject.view(subject.model_under(subject.resolve([hypothesis], prior).prior))
    if prior is not None:
        raise ModelError("prior= is for the builders' models. This one has its own prior.")
    return subject.view
