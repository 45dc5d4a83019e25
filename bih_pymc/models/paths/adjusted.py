"""A path model's likelihood, once its regressions are adjusted for what their checks found."""

from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType

import numpy as np
from scipy.linalg import block_diag

from bih_pymc.assumptions.adjustment import CoefficientMap, Tails
from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.adjusted import AdjustedLinear, adjusted_linear
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.paths.spec import PathSpec
from bih_pymc.models.regression.likelihoods import Discount


@dataclass(frozen=True, eq=False)
class AdjustedPaths:
    """A path model's likelihood under the tails of a resolved prior."""

    spec: PathSpec
    tails: Tails | None

    @cached_property
    def regressions(self) -> list[AdjustedLinear]:
        """Each regression under the tails, unless it has no sandwich.

        A variance that is tied to others by correlations cannot give up its degrees of freedom alone. So
        there the tails come from the map of the coefficients, as in a generalised model.
        """
        spec, tails, found = self.spec, self.tails, []
        for k, each in enumerate(spec.assessments[: len(spec.fits)]):
            is_correlated = spec.errors.is_free[k].any()
            own = (
                tails
                if not tails or (each.adjustment and not is_correlated)
                else Tails(efficiency=tails.efficiency)
            )
            found.append(adjusted_linear(spec.regressions[k], spec.fits[k], each.adjustment, own))
            if tails and each.adjustment and is_correlated:
                found[k] = found[k]._replace(
                    mapped=CoefficientMap(each.adjustment, replace(tails, contrasts=()))
                )
        return found

    @property
    def is_normal(self) -> bool:
        """Whether the paths are normal given the errors' covariance."""
        return all(not each.mapped or each.mapped.tails.is_normal for each in self.regressions)

    def drawn_in(self, paths: Array) -> Array:
        """Return where the likelihood without any Student-t tails has the value that it has at some paths."""
        parts = np.hsplit(paths, np.bincount(self.spec.equations).cumsum()[:-1])
        maps = (each.mapped for each in self.regressions)
        return np.hstack(
            [
                x.adjustment.widened(x.stated(own)) if x else own
                for x, own in zip(maps, parts, strict=True)
            ]
        )

    @property
    def fits(self) -> list[LinearSummary]:
        return [each.data.pooled for each in self.regressions]

    @property
    def r_factor(self) -> Array:
        """The matrix that takes the paths, less their estimates, to the weights of orthonormal predictors."""
        pairs = zip(self.spec.fits, self.regressions, strict=True)
        return block_diag(
            *(
                fit.r_factor @ x.mapped.adjustment.matrix if x.mapped else fit.r_factor
                for fit, x in pairs
            )
        )

    @property
    def discount(self) -> Discount:
        """What each variance has given up."""
        pairs = zip(self.spec.fits, self.fits, strict=True)
        return Discount(
            *np.transpose([(x.count - y.count, x.residual - y.residual) for x, y in pairs])
        )

    def stated_partials(self, partials: Array, library: ModuleType = np) -> Array:
        """Draw the partial correlations towards their estimates, on Fisher's scale, as heavy tails require."""
        if self.tails is None or self.tails.efficiency == 1:
            return partials
        share, odds = self.tails.efficiency**0.5, self.spec.partials / (1 - self.spec.partials)
        return 1 / (1 + odds ** (share - 1) * library.exp(share * library.log(1 / partials - 1)))
