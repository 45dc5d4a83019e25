"""Path models, and the indirect effects that are products of their coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm

from bih_pymc.data.columns import Names
from bih_pymc.data.frames import Frame, as_pandas
from bih_pymc.errors import ModelError, listed
from bih_pymc.hypotheses import Hypothesis, Parameters
from bih_pymc.hypotheses.products import by_signs
from bih_pymc.models.base import Description, Observed, Solver, SummaryFamily
from bih_pymc.models.linear.binary import on_binary_outcomes
from bih_pymc.models.naming import add_axes
from bih_pymc.models.paths.solver import PathSolver
from bih_pymc.models.paths.spec import PathSpec, read_paths
from bih_pymc.models.regression.graph import ModelVariables, add_coefficients, add_outcome
from bih_pymc.models.regression.parameter_priors import InverseChiSquare
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior, PriorRule, PriorRules, Resolution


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
    spec = read_paths(formulas, as_pandas(data), standardize, as_is)
    return Paths(Encompassing() if prior is None else prior, spec).model()


@dataclass(frozen=True)
class Paths(SummaryFamily[PathSpec]):
    """A `PathSpec` under a prior."""

    @property
    def priors(self) -> PriorRules:
        return {Encompassing: PriorRule(_resolved), JointPrior: PriorRule(_checked)}

    @property
    def solvers(self) -> Sequence[Solver]:
        return [PathSolver(self.data)]

    def build(self, prior: JointPrior) -> pm.Model:
        """Return the model, in which the regressions take their parameters from `paths` and `sigma2`."""
        paths, beta = self.parameters.variables["paths"], self.parameters.derived
        assert beta is not None
        with pm.Model(model=None) as model:
            terms, outcomes = add_axes(model, ["term", "outcome"], beta.variable.axes)
            arrows = add_axes(model, ["arrow"], paths.axes)
            if prior.scaling:  # The coefficients then depend on the variances.
                sigma2 = prior.others[0].add((outcomes,))
                path = add_coefficients(paths, prior, arrows, variances=[sigma2])
            else:
                path, sigma2 = (
                    add_coefficients(paths, prior, arrows),
                    prior.others[0].add((outcomes,)),
                )
            pm.Deterministic("beta", (beta.weights * path).sum(axis=-1), dims=(terms, outcomes))
            for k, regression in enumerate(self.data.regressions):
                own = path[np.flatnonzero(self.data.equations == k)]
                add_outcome(regression, ModelVariables([own], [sigma2[k]]))
        return model

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        """Write the sign of a product as the signs of its factors."""
        return by_signs(hypothesis)

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        regressions, fits, size = self.data.regressions, self.data.fits, len(self.data.equations)
        sample = regressions[0].sample
        if len({fit.count for fit in fits}) > 1:
            sample = f"N = {listed(f'{fit.count:,} for {fit.outcome}' for fit in fits)}"
        notes = list(dict.fromkeys(note for x in regressions for note in x.whole.design.notes))
        comparing = [
            each.name
            for each in hypotheses
            if any(row.is_difference and max(row.parameters) < size for row in each.constraints)
        ]
        if comparing and not regressions[0].standardize:
            notes.append(
                f"Paths are compared in {', '.join(comparing)}. Unless they have the same unit, "
                "pass standardize=True."
            )
        caveats = on_binary_outcomes(
            {each.outcome: each.likelihood.y for each in regressions},
            "The paths into a binary variable are changes in its mean, not in log odds. For those, "
            "use regression() with family='bernoulli'.",
        )
        return Description(sample, self.data.description, notes, caveats)

    @property
    def observed(self) -> Observed:
        return Observed(is_standardized=bool(self.data.regressions[0].standardize))


def _resolved(
    settings: Encompassing, spec: PathSpec, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    """Fill in the numbers of the prior, which names the coefficients as `beta[term, outcome]`."""
    if settings.sigma2:
        raise ModelError(
            "A path model has a variance for each outcome, which it cannot take as known."
        )
    normal, notes = settings.coefficients(spec, hypotheses)
    parameters, size = spec.parameters, len(spec.equations)
    each = settings.variances(np.array([*spec.variances.values()]), hypotheses, size)
    numbers = tuple(each.scales.tolist()), tuple(each.dfs.tolist())
    residual = InverseChiSquare(parameters.variables["sigma2"], *numbers)
    named = replace(normal, names=tuple(parameters.short_names[:size]))
    return Resolution(JointPrior(**vars(named), others=(residual,)), notes)


def _checked(prior: JointPrior, spec: PathSpec, hypotheses: Sequence[Hypothesis]) -> Resolution:
    """Return the prior of an earlier result as it is, unless it belongs to another model."""
    others = Parameters([other.variable for other in prior.others])
    if [*prior.names, *others.names] != list(spec.parameters.short_names):
        raise ModelError(f"{prior.refusal}.")
    return Resolution(prior)
