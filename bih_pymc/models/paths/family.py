"""Path models, and the indirect effects that are products of their coefficients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pymc as pm

from bih_pymc.assumptions.adjustment import Tails, tested_contrasts
from bih_pymc.assumptions.checks import read_robust
from bih_pymc.assumptions.correlations import heaviest, kurtosis_of_pair
from bih_pymc.assumptions.variances import TailsCheck, kurtosis_of, recorded, tails_check
from bih_pymc.data.columns import Names
from bih_pymc.data.frames import Frame, as_pandas
from bih_pymc.errors import ModelError, listed
from bih_pymc.hypotheses import Hypothesis, Parameters
from bih_pymc.hypotheses.products import by_signs
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.models.base import Description, Observed, Solver, SummaryFamily
from bih_pymc.models.linear.binary import on_binary_outcomes
from bih_pymc.models.paths.graph import path_graph
from bih_pymc.models.paths.reading import read_families, read_paths
from bih_pymc.models.paths.solver import PathSolver
from bih_pymc.models.paths.spec import PathSpec
from bih_pymc.models.regression.parameter_priors import (
    InverseChiSquare,
    ParameterPrior,
    PartialCorrelations,
)
from bih_pymc.models.regression.prior import JointPrior, with_tails
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior, PriorRule, PriorRules, Resolution


def path_model(
    formulas: str | Sequence[str],
    data: Frame,
    standardize: bool = False,
    *,
    family: Mapping[str, str] | None = None,
    success: Mapping[str, object] | None = None,
    correlated_errors: bool = True,
    robust: bool | None = None,
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build a recursive system of regressions.

    Parameters
    ----------
    formulas : list of str
        One for each outcome, as in `regression`. An outcome may predict others, but not itself
        through them.
    data : DataFrame
        One row a person. Each regression uses the rows that have its own columns.
    standardize : bool
        Turn the normal outcomes and the other numeric columns into z-scores first.
    family : dict, optional
        From an outcome to its family, if that is not ``"gaussian"``: ``"bernoulli"``, ``"cumulative"``,
        ``"gamma"``, ``"beta"`` or one for counts. Its paths are then on the link scale, while a hypothesis's
        ``direct(x, y)``, ``indirect(x, y)`` and ``total(x, y)`` are on the outcome's own.
    success : dict, optional
        From a binary outcome to the label that counts as its success, as in `anova`.
    correlated_errors : bool
        Whether the errors of normal outcomes with no path between them, such as parallel mediators, are
        correlated. ``False`` makes all errors independent.
    robust : bool, optional
        By default the model's assumptions are checked, and the standard errors are adjusted as far as
        those fail. ``False`` keeps the model as stated, and ``True`` always adjusts.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default ``priors.Encompassing()``.

    Returns
    -------
    pymc.Model
        With ``beta[term, outcome]`` and the residual variances ``sigma2[outcome]``. The free
        variable ``paths[term -> outcome]`` holds the same coefficients. ``r[outcome, outcome]`` are
        the correlations of the errors, if the model has any.

    References
    ----------
    Yuan & MacKinnon (2009). Bayesian mediation analysis. Psychological Methods, 14, 301-322.

    Imai, Keele & Tingley (2010). A general approach to causal mediation analysis. Psychological Methods,
    15, 309-334.

    Examples
    --------
    >>> import pandas as pd
    >>> import bih_pymc as bih
    >>> data = pd.DataFrame({"x": range(8), "m": [1, 0, 3, 2, 6, 4, 5, 8], "y": [2, 1, 4, 2, 7, 5, 5, 9]})
    >>> model = bih.path_model(["m ~ x", "y ~ x + m"], data)
    >>> result = bih.evaluate(model, "indirect(x, y) > 0")
    >>> round(result.bayes_factor("H1", "Hu"), 1)
    2.0
    """
    robust = read_robust(robust)
    spec = read_paths(
        formulas,
        as_pandas(data),
        standardize,
        bool(correlated_errors),
        robust,
        as_is,
        read_families(family, success),
    )
    return Paths(Encompassing() if prior is None else prior, spec, robust).model()


@dataclass(frozen=True)
class Paths(SummaryFamily[PathSpec]):
    """A `PathSpec` under a prior."""

    robust: bool | None = None

    @property
    def priors(self) -> PriorRules:
        return {Encompassing: PriorRule(_resolved), JointPrior: PriorRule(_checked)}

    @property
    def solvers(self) -> Sequence[Solver]:
        return [PathSolver(self.data)]

    def build(self, prior: JointPrior) -> pm.Model:
        return path_graph(self.data, prior)

    def as_stated(self) -> Self:
        ignored = [each.ignored for each in self.data.assessments]
        generalized = [each.as_stated() for each in self.data.generalized]
        return replace(
            self,
            data=replace(self.data, assessments=ignored, generalized=generalized),
            robust=False,
        )

    def resolve(self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None) -> Resolution:
        """Resolve with the prior the widest tails that the hypotheses need in any regression."""
        spec, found = self.data, list[Tails]()
        tests = tested_contrasts(hypotheses, len(spec.equations))
        for k, each in enumerate(spec.assessments):
            if each.adjustment:
                parts = [rows[:, spec.equations == k] for rows in tests or ()]
                own = [rows[rows.any(axis=1)] for rows in parts if rows.any()]
                found.append(each.adjustment.tails(None if tests is None else own))
        widest = min(found, key=lambda each: each.df, default=None)
        keeps_own = self.robust is not False and not named_positions(hypotheses)
        return with_tails(
            super().resolve(hypotheses, prior), widest, self._tails_check(hypotheses), keeps_own
        )

    def _tails_check(self, hypotheses: Sequence[Hypothesis]) -> TailsCheck | None:
        """Check the tails of the errors whose variances or correlations some hypotheses name."""
        if not (size := len(self.data.fits)):
            return None
        residuals, found = self.data.residuals, []
        first_r = len(self.data.equations) + size + len(self.data.errors.pairs)
        for position in named_positions(hypotheses):
            if 0 <= (k := position - len(self.data.equations)) < size:
                own = residuals[self.data.people[k], k]
                found.append(kurtosis_of(own, np.ones(len(own))))
            elif self.data.errors.pairs and first_r <= position < first_r + size**2:
                pair = residuals[:, list(divmod(position - first_r, size))]
                found.append(kurtosis_of_pair(pair[np.isfinite(pair).all(axis=1)]))
        return (
            tails_check(heaviest(found), self.robust, "variance or a correlation")
            if found
            else None
        )

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        """Write the sign of a product as the signs of its factors."""
        return by_signs(hypothesis)

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        regressions, outcomes, size = (
            self.data.all_regressions,
            self.data.outcomes,
            len(self.data.equations),
        )
        sample, counts = regressions[0].sample, [len(each) for each in self.data.people]
        if len(set(counts)) > 1:
            sample = f"N = {listed(f'{n:,} for {name}' for n, name in zip(counts, outcomes, strict=True))}"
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
            {each.outcome: each.likelihood.y for each in self.data.regressions},
            "The paths into a binary variable are changes in its mean, not in log odds. For those, "
            "pass family={outcome: 'bernoulli'}.",
        )
        found = [each.checks for each in self.data.assessments]
        for k, each in enumerate(self.data.generalized, len(self.data.fits)):
            found[k] += each.nuisance[1:] if each.nuisance else ()
        checks = tuple(
            replace(
                x,
                assumption=f"{x.assumption} for {name}",
                finding=x.finding and f"for {name} {x.finding}",
            )
            for name, own in zip(outcomes, found, strict=True)
            for x in own
        )
        checks += recorded(self._tails_check(hypotheses))
        return Description(sample, self.data.description, notes, caveats, checks=checks)

    @property
    def observed(self) -> Observed:
        return Observed(is_standardized=bool(self.data.all_regressions[0].standardize))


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
    named, others = (
        replace(normal, names=tuple(parameters.short_names[:size])),
        list[ParameterPrior](),
    )
    if spec.fits:
        each = settings.variances(np.array([*spec.variances.values()]), hypotheses, size)
        numbers = tuple(each.scales.tolist()), tuple(each.dfs.tolist())
        others.append(InverseChiSquare(parameters.variables["sigma2"], *numbers))
    if shapes := tuple(pair.shape for pair in spec.errors.pairs):
        others.append(PartialCorrelations(parameters.variables["r_partials"], shapes, "errors"))
    others += [prior for each in spec.aux_priors for prior in each]
    return Resolution(JointPrior(**vars(named), others=tuple(others)), notes)


def _checked(prior: JointPrior, spec: PathSpec, hypotheses: Sequence[Hypothesis]) -> Resolution:
    """Return the prior of an earlier result as it is, unless it belongs to another model."""
    others = Parameters([other.variable for other in prior.others])
    if [*prior.names, *others.names] != [
        x for x in spec.parameters.short_names if not x.startswith("r[")
    ]:
        raise ModelError(f"{prior.refusal}.")
    return Resolution(prior)
