"""A path model as a set of regressions, with its parameters and its least-squares fit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from bih_pymc.assumptions.adjustment import Assessment
from bih_pymc.data.columns import Mask
from bih_pymc.hypotheses import Array, Axis, Parameters, Role, Variable, parameter
from bih_pymc.hypotheses.names import Derived
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.linear.vectors.observed import patterns_of
from bih_pymc.models.paths.errors import ErrorStructure
from bih_pymc.models.paths.mediation import PathTerms
from bih_pymc.models.regression.least_squares import residuals_of
from bih_pymc.models.regression.parameter_priors import VARIANCE, ParameterPrior
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.models.regression.score_variance import ScoreVariances
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.univariate.family import Regression
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.pilot import PilotEstimate, stacked


@dataclass(frozen=True, eq=False)
class PathSpec:
    """Regressions, each on the rows that have its own columns. Those with normal errors come first."""

    regressions: Sequence[RegressionSpec]
    fits: Sequence[LinearSummary]
    """The least-squares fit of each."""
    description: str
    """What is compared, in words that follow the sample size."""
    errors: ErrorStructure
    people: Sequence[NDArray[np.intp]]
    """The number of the person in each row of each regression."""
    assessments: Sequence[Assessment]
    """The `people` and these are of `all_regressions`, and the fields before them of the normal ones."""
    generalized: Sequence[Regression] = ()
    """The regressions of other families, whose errors are independent of all others."""

    @property
    def all_regressions(self) -> list[RegressionSpec]:
        return [*self.regressions, *(each.spec for each in self.generalized)]

    @property
    def outcomes(self) -> list[str]:
        return [each.whole.design.outcome.name for each in self.all_regressions]

    @cached_property
    def aux_priors(self) -> list[list[ParameterPrior]]:
        """Those of each `generalized` regression, with the outcome's name after that of each variable."""
        return [
            [
                replace(
                    x,
                    variable=replace(
                        x.variable, name=re.sub(r"\W+", "_", f"{x.variable.name}_{name}")
                    ),
                )
                for x in cast("JointPrior", each.resolve((), Encompassing()).prior).others
            ]
            for each, name in zip(self.generalized, self.outcomes[len(self.fits) :], strict=True)
        ]

    def aux_positions(self, regression: int) -> list[int]:
        """Return the positions of a regression's variance, or of its likelihood's other parameters."""
        if regression < len(self.fits):
            return [len(self.equations) + regression]
        sizes = [
            sum(x.size for x in each) for each in self.aux_priors[regression - len(self.fits) :]
        ]
        first = len(self.parameters.names) - sum(sizes)
        return list(range(first, first + sizes[0]))

    def correlation_at(self, one: int, other: int) -> int | None:
        """Return the position of the correlation between two regressions' errors, if they have one."""
        size = len(self.fits)
        if max(one, other) >= size or not self.errors.is_free[one, other]:
            return None
        return (
            len(self.equations)
            + size
            + len(self.errors.pairs)
            + max(one, other) * size
            + min(one, other)
        )

    def of_regressions(self, kept: Sequence[int]) -> "PathSpec":
        """Return the model of some regressions, whose errors are independent of the others'."""
        return replace(
            self,
            regressions=[self.regressions[k] for k in kept],
            fits=[self.fits[k] for k in kept],
            errors=self.errors.of_outcomes(kept),
            people=[self.people[k] for k in kept],
            assessments=[self.assessments[k] for k in kept],
        )

    @property
    def estimates(self) -> Array:
        """Those of least squares."""
        return np.concatenate([fit.estimates for fit in self.fits])

    def by_person(self, values: Sequence[Array], absent: float = np.nan) -> Array:
        """Spread the rows of each regression over all people, and put their columns side by side."""
        count, columns = 1 + max(rows.max() for rows in self.people), []
        for rows, own in zip(self.people, values, strict=False):
            columns.append(np.full((count, *own.shape[1:]), absent))
            columns[-1][rows] = own
        return np.column_stack(columns)

    @cached_property
    def residuals(self) -> Array:
        """Of shape (people, outcomes), with NaN where a person is not in a regression."""
        pairs = zip(self.regressions, self.fits, strict=True)
        return self.by_person(
            [residuals_of(x.blocks, x.likelihood.y, fit.estimates) for x, fit in pairs]
        )

    @cached_property
    def cross_products(self) -> list[tuple[Mask, int, Array]]:
        """For each set of regressions that people are in: their number, and the products of their columns.

        The columns are each regression's predictors, made orthonormal, and then all residuals.
        """
        pairs = zip(self.regressions, self.fits, strict=True)
        predictors = self.by_person(
            [x.whole.design.matrix @ fit.cov_factor for x, fit in pairs], 0.0
        )
        columns = np.hstack([predictors, np.nan_to_num(self.residuals)])
        found = patterns_of(self.residuals)
        return [(seen, int(rows.sum()), columns[rows].T @ columns[rows]) for seen, rows in found]

    @cached_property
    def partials(self) -> Array:
        """A rough estimate of `r_partials`, from the residuals with a missing one as zero."""
        residuals, found = np.nan_to_num(self.residuals), []
        products = residuals.T @ residuals
        # One more person keeps it regular.
        products += np.diag(np.diagonal(products)) / len(residuals)
        for pair in self.errors.pairs:
            earlier = self.errors.earlier(pair.later)
            places = [*earlier[: earlier.index(pair.earlier) + 1], pair.later]
            inverse = np.linalg.inv(products[np.ix_(places, places)])
            found.append((1 - inverse[-1, -2] / np.sqrt(inverse[-1, -1] * inverse[-2, -2])) / 2)
        return np.array(found)

    @cached_property
    def equations(self) -> NDArray[np.intp]:
        """The number of each coefficient's regression."""
        sizes = [each.whole.size for each in self.all_regressions]
        return np.repeat(np.arange(len(sizes)), sizes)

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients as `paths`, and the variances. `beta` names the former by term and outcome."""
        axes = {
            name: x.whole.variables[0].axes[0]
            for name, x in zip(self.outcomes, self.all_regressions, strict=True)
        }
        pairs = [(term, outcome) for outcome, axis in axes.items() for term in axis.labels]
        labels = tuple(dict.fromkeys(term for term, _ in pairs))
        references = {level for axis in axes.values() for level in axis.references} - {*labels}
        terms, outcomes = Axis(labels, references=tuple(sorted(references))), Axis(tuple(axes))
        weights = np.zeros((len(terms.labels), len(outcomes.labels), len(pairs)))
        weights[[terms.places[term] for term, _ in pairs], self.equations, range(len(pairs))] = 1
        holes = frozenset(np.flatnonzero(~weights.any(axis=2)).tolist())
        beta = Variable(
            "beta", (terms, outcomes), empty=holes, why_empty="a path that no formula has"
        )
        paths = Variable("paths", (Axis(tuple(map(" -> ".join, pairs))),), role=Role.COEFFICIENT)
        own, normal = (
            self.equations[self.equations < len(self.fits)],
            Axis(outcomes.labels[: len(self.fits)]),
        )
        variances = dict(enumerate(map(parameter, (len(pairs) + own).tolist())))
        sigma2 = [replace(VARIANCE, axes=(normal,), lends_labels=False)] if self.fits else []
        variables = [
            paths,
            *sigma2,
            *self._correlations(normal),
            *(x.variable for each in self.aux_priors for x in each),
        ]
        parameters = Parameters(
            variables, ScoreVariances(variances, self._variance_ratios), Derived(beta, weights)
        )
        parameters.terms = PathTerms(self)
        parameters.short_names = [*map(beta.spell, pairs), *list(parameters.names)[len(pairs) :]]
        return parameters

    def _correlations(self, outcomes: Axis) -> list[Variable]:
        """Describe `r_partials` and `r`, if any errors are correlated."""
        if not (pairs := self.errors.pairs):
            return []
        labels = (
            Axis(tuple(f"{outcomes.labels[a]} and {outcomes.labels[b]}" for a, b, _ in pairs)),
        )
        partials = Variable(
            "r_partials", labels, (0.0, 1.0), lends_labels=False, role=Role.NUISANCE
        )
        is_zero = ~self.errors.is_free & ~np.eye(len(self.fits), dtype=bool)
        r = Variable(
            "r",
            (outcomes, outcomes),
            (-1.0, 1.0),
            empty=frozenset(np.flatnonzero(is_zero).tolist()),
            why_empty="two outcomes with a path between them, whose errors are independent",
            lends_labels=False,
            is_correlation=True,
        )
        return [partials, r]

    def _variance_ratios(self) -> Array:
        """Return for each path the variance of its outcome's scores, over the residual variance."""
        return np.concatenate([np.empty(0), *(fit.variance_ratios() for fit in self.fits)])

    @property
    def variances(self) -> dict[int, float]:
        """The estimate of each residual variance, by its position."""
        return dict(enumerate((fit.mean_square() for fit in self.fits), len(self.equations)))

    @cached_property
    def _pilot_estimate(self) -> PilotEstimate:
        pairs = zip(self.fits, self.assessments, strict=False)
        fits = [fit.adjusted(each.adjustment, np.ones(1)).pilot_estimate() for fit, each in pairs]
        sds = [float(each.likelihood.y.std(ddof=1)) for each in self.regressions]
        for each in self.generalized:  # Its unit is the SD of the latent outcome.
            fits.append(fit := each.pilot_estimate())
            sds.append(
                float(np.sqrt(fit.variance + np.var(each.spec.whole.design.matrix @ fit.estimates)))
            )
        places = [np.flatnonzero(self.equations == k) for k in range(len(fits))]
        return stacked(fits, places, block_diag(*(fit.errors for fit in fits)), sds)

    def pilot_estimate(self, known_variance: float | None = None) -> PilotEstimate:
        """Return the least-squares fits as one."""
        return self._pilot_estimate
