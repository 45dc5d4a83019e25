"""One prior for all submodels of a formula, from the default priors that its terms get when tested alone.

1. Terms of which neither contains the other are independent.
2. A term depends on its interactions as its estimate does on theirs. Otherwise the submodels without both
   would gain from a precise combination of vague estimates, as of groups that start out alike.
3. To drop a term is to drop its interactions too. That tie is narrowed as any of many contrasts is.

All that no term tests keeps its distribution given the terms.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from bih_pymc.hypotheses import Array, Hypothesis, matrix_form
from bih_pymc.priors import ties
from bih_pymc.priors.cholesky import orthogonal_factor, regression_on, triangular, with_marginal
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.pilot import PilotEstimate
from bih_pymc.priors.prior import Prior
from bih_pymc.probability.submodels import NormalEvidence

_GUESSED_WIDTH = 10.0
"""In standard errors. It stands in for a prior that is not normal, and the exact weighing corrects it."""


class TermPriors(NamedTuple):
    """The terms of a formula, each as the hypothesis that it is absent, with the prior resolved for that."""

    absent: Sequence[Hypothesis]
    priors: Sequence[Prior]
    contains: NDArray[np.bool_]
    """At [a, b], whether the term a is an interaction of b."""

    def shared(self, base: Prior, fit: PilotEstimate) -> tuple[Prior, NormalEvidence]:
        """Return the prior, and the evidence of submodels in a normal approximation. A fixed `base` stays."""
        contrasts = [
            matrix_form(each.equalities, range(len(fit.estimates)))[0] for each in self.absent
        ]
        if isinstance(base, NormalPrior):
            base = (
                base
                if all(each == base for each in self.priors)
                else self._joined(base, contrasts, fit)
            )
            spread = np.vstack(contrasts) @ base.cov_factor
        else:
            spread = _GUESSED_WIDTH * block_diag(
                *(triangular(each @ fit.errors) for each in contrasts)
            )
        return base, NormalEvidence.of(
            contrasts, fit.estimates, fit.errors, spread, float(np.max(fit.df))
        )

    def _joined(
        self, base: NormalPrior, contrasts: Sequence[Array], fit: PilotEstimate
    ) -> NormalPrior:
        rows, owners = (
            np.vstack(contrasts),
            np.repeat(range(len(contrasts)), [len(x) for x in contrasts]),
        )
        errors, means, marginal = (
            rows @ fit.errors,
            np.empty(len(rows)),
            np.zeros((len(rows), len(rows))),
        )
        for term, alone in reversed(list(enumerate(self.priors))):
            assert isinstance(alone, NormalPrior)
            own, higher = owners == term, self.contains[owners, term]
            factor, inverse = (
                triangular(rows[own] @ alone.cov_factor),
                np.linalg.pinv(errors[higher]),
            )
            axes = orthogonal_factor(np.linalg.solve(factor, errors[own]))
            means[own], marginal[own] = (
                rows[own] @ alone.centre,
                errors[own] @ inverse @ marginal[higher],
            )
            marginal[np.ix_(own, own)] = factor @ triangular(axes - axes @ inverse @ errors[higher])
        centre = base.centre + regression_on(rows, base.cov_factor)[0] @ (
            means - rows @ base.centre
        )
        joined = centre, with_marginal(base.cov_factor, rows, marginal)
        dropped = [
            replace(
                each,
                equalities=tuple(
                    x for k in (term, *np.flatnonzero(higher)) for x in self.absent[k].equalities
                ),
            )
            for term, (each, higher) in enumerate(zip(self.absent, self.contains.T, strict=True))
            if higher.any()
        ]
        centre, cov_factor, _ = ties.narrowed(fit, *joined, dropped, set(), lambda _: joined)
        return replace(base, centre=centre, cov_factor=cov_factor)
