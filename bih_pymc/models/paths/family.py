"""Path models, and the indirect effects that are products of their coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.linalg import block_diag

from bih_pymc.data.columns import Names
from bih_pymc.data.frames import Frame, as_pandas
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.hypotheses.products import by_signs
from bih_pymc.models.base import SummaryFamily
from bih_pymc.models.linear.binary import on_binary_outcomes
from bih_pymc.models.linear.hierarchy_sampler import variance_draws
from bih_pymc.models.linear.variables import linear_parameters, linear_predictor, log_densities
from bih_pymc.models.naming import add_axes, free_name
from bih_pymc.models.paths.prior import PATH_RULES, PathPrior
from bih_pymc.models.paths.summary import PathSummary, path_summary
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.normal.variances import OverVariances
from bih_pymc.probability.singularities import require_single_factors


def path_model(
    formulas: str | Sequence[str],
    data: Frame,
    standardize: bool = False,
    *,
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build a recursive system of linear regressions, with independent errors.

    Parameters
    ----------
    formulas : list of str
        One for each outcome, as in `regression`. An outcome may predict others, but not itself
        through them.
    data : DataFrame
        One row a person. Each regression uses the rows that have its own columns.
    standardize : bool
        Turn the outcomes and the numeric predictors into z-scores first.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default ``priors.Encompassing()``.

    Returns
    -------
    pymc.Model
        With ``beta[term, outcome]`` and the residual variances ``sigma2[outcome]``. The free
        variable ``paths[term -> outcome]`` holds the same coefficients.

    References
    ----------
    Yuan & MacKinnon (2009). Bayesian mediation analysis. Psychological Methods, 14, 301-322.

    Examples
    --------
    >>> import pandas as pd
    >>> import bih_pymc as bih
    >>> data = pd.DataFrame({"x": range(8), "m": [1, 0, 3, 2, 6, 4, 5, 8], "y": [2, 1, 4, 2, 7, 5, 5, 9]})
    >>> model = bih.path_model(["m ~ x", "y ~ x + m"], data)
    >>> result = bih.evaluate(model, "indirect > 0", define={"indirect": "beta[x, m] * beta[m, y]"})
    >>> round(result.bayes_factor("H1", "Hu"), 1)
    2.0
    """
    data = as_pandas(data)
    summary = path_summary(formulas, data, standardize, as_is)
    return Paths(Encompassing() if prior is None else prior, summary).model()


@dataclass(frozen=True)
class Paths(SummaryFamily[PathSummary]):
    """The coefficients and the residual variance of each regression."""

    priors = PATH_RULES

    @property
    def description(self) -> str:
        """What is compared."""
        parts = (f"{each.outcome.name} on {each.predictors}" for each in self.data.designs)
        return f"the regressions of {'; '.join(parts)}"

    @property
    def caveats(self) -> tuple[str, ...]:
        """A sentence on any mediator or outcome that is binary."""
        return on_binary_outcomes(
            {each.outcome.name: each.outcome.values for each in self.data.designs},
            "The paths into a binary variable are changes in its mean, not in log odds. For those, "
            "use regression() with family='bernoulli'.",
        )

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        """Write the sign of a product as the signs of its factors."""
        return by_signs(hypothesis)

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate:
        """Return the least-squares estimates of each regression."""
        fits = [fit.first_fit() for fit in self.data.fits]
        estimates = np.concatenate([fit.estimates for fit in fits])
        root = block_diag(*(fit.errors for fit in fits))
        return PointEstimate(
            range(len(root)), estimates, root, min(fit.count for fit in self.data.fits)
        )

    def notes(self, hypotheses: Sequence[Hypothesis]) -> list[str]:
        """Point out a comparison of two single paths, which depends on the variables' units."""
        size = len(self.data.equations)
        raw = [
            each.name
            for each in hypotheses
            if any(row.is_difference and max(row.parameters) < size for row in each.constraints)
        ]
        if not raw or self.data.fits[0].is_standardized:
            return super().notes(hypotheses)
        note = f"Paths are compared in {', '.join(raw)}. Unless they have the same unit, pass standardize=True."
        return [*super().notes(hypotheses), note]

    def draws(
        self, prior: PathPrior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Run the Gibbs sampler or, on a curved equality or in a rare region, resample weighted points."""
        require_single_factors(hypothesis, self.parameters.short_names)
        posterior = prior.update(self.data).posterior
        assert isinstance(posterior, OverVariances)
        drawn = variance_draws(posterior.model, hypothesis, sampler)
        return None if drawn is None else self.parameters.split(drawn)

    def log_likelihood(self, prior: Prior, chains: Chains) -> list[Array]:
        """Return each person's log likelihood for each draw, by outcome."""
        paths, sigma2 = (
            chains.idata.posterior[name].to_numpy().reshape(chains.size, -1)
            for name in self.parameters.variables
        )
        return [
            log_densities(
                paths[:, self.data.equations == k] @ each.matrix.T,
                each.outcome.values,
                sigma2[:, k, None],
            )
            for k, each in enumerate(self.data.designs)
        ]

    def build(self, prior: PathPrior) -> pm.Model:
        """Return the PyMC model, with an observed variable for each outcome."""
        paths, derived = self.parameters.variables["paths"], self.parameters.derived
        assert derived is not None
        with pm.Model(model=None) as model:
            terms, outcomes = add_axes(model, ["term", "outcome"], derived.variable.axes)
            dims = add_axes(model, ["arrow"], paths.axes)
            (path,), sigma2 = linear_parameters([paths], prior, [dims], (outcomes,))
            pm.Deterministic("beta", (derived.weights * path).sum(axis=-1), dims=(terms, outcomes))
            for k, design in enumerate(self.data.designs):
                expected = linear_predictor(
                    design.blocks, path[np.flatnonzero(self.data.equations == k)]
                )
                name = free_name(model, design.outcome.name)
                pm.Normal(name, expected, pt.sqrt(sigma2[k]), observed=design.outcome.values)
        return model
