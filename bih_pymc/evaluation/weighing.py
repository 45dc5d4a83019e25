"""Weigh one hypothesis against the unconstrained model."""

import math
from typing import Literal

import numpy as np

from bih_pymc.errors import HypothesisError, ModelError
from bih_pymc.hypotheses import Hypothesis, Values
from bih_pymc.priors.prior import Update
from bih_pymc.probability.budget import CallBudget
from bih_pymc.probability.draws import Sampled
from bih_pymc.probability.edges import at_edge, lies_beyond
from bih_pymc.probability.estimate import Distribution, Effort, Route
from bih_pymc.probability.evidence import Evidence
from bih_pymc.probability.singularities import require_no_spike
from bih_pymc.results.findings import Row

type Method = Literal["auto", "count"]

METHODS = "auto", "count"
_PROBES = 20_000
"""The draws that show whether an equality lies beyond all of a distribution, to a share of about 1e-4."""
_BLIND_TO_SPIKES = {Route.SMC, Route.MODES}


def weigh(
    hypothesis: Hypothesis,
    update: Update,
    rng: np.random.Generator,
    precision: float | None = None,
    method: Method = "auto",
    budget: CallBudget | None = None,
) -> Evidence:
    """Return the fit and the complexity, for a log Bayes factor with a standard error of `precision`."""
    update = update.by_earlier_solver.get(hypothesis, update)
    prior, posterior, budget = update.prior, update.posterior, budget or CallBudget()
    wanted, refinement = (precision, 1.0) if precision else (update.precision, update.refinement)
    prior_mass = prior.count if method == "count" else prior.mass
    posterior_mass = posterior.count if method == "count" else posterior.mass

    def evidence(hypothesis: Hypothesis) -> Evidence:
        # Two independent errors make up that of the Bayes factor. The fit gets what is left.
        first, second = rng.spawn(2)
        complexity = prior_mass(
            hypothesis, Effort(wanted / math.sqrt(2), first, refinement, budget)
        )
        if complexity.inside.log_value == -math.inf:
            raise HypothesisError(f"{hypothesis.name} is impossible: the prior gives it no mass.")
        if hypothesis.has_equality and complexity.inside.routes & _BLIND_TO_SPIKES:
            require_no_spike(prior, hypothesis)
        left, aim = (
            math.sqrt(whole**2 - min(complexity.error**2, whole**2 / 2))
            for whole in (wanted, refinement * wanted)
        )
        fit = posterior_mass(hypothesis, Effort(left, second, aim / left, budget))
        return Evidence(fit, complexity, hypothesis.has_equality)

    if hypothesis.has_equality and isinstance(posterior, Sampled) and method == "auto":
        draws = _probes(hypothesis, posterior)
        if lies_beyond(hypothesis, draws) and lies_beyond(hypothesis, _probes(hypothesis, prior)):
            return at_edge(evidence, hypothesis, draws)
    return evidence(hypothesis)


def row_of(
    hypothesis: Hypothesis, evidence: Evidence, weight: float = 1.0, method: Method = "auto"
) -> Row:
    """Return a hypothesis's row of the table, or say why nothing is known of its Bayes factor."""
    if (factor := evidence.against_unconstrained) is not None:
        return Row(hypothesis.text, evidence, factor, evidence.against_complement, weight)
    remedy = "Check that it can hold. If you passed draws alone, pass their model too."
    if method == "count":
        remedy = "Leave out method='count'."
    raise ModelError(
        f"Too few draws of the prior and of the posterior satisfy {hypothesis.name} to say "
        f"anything about its Bayes factor. {remedy}"
    )


def _probes(hypothesis: Hypothesis, distribution: Distribution) -> Values:
    return distribution.draw(hypothesis, np.random.default_rng(0), _PROBES)
