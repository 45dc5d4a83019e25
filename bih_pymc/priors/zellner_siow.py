"""The Zellner-Siow prior."""

from dataclasses import dataclass

from bih_pymc.models.linear.priors.completion import Completion
from bih_pymc.models.linear.priors.mixtures_of_g import cauchy_scales, mixed
from bih_pymc.models.linear.priors.splitting import Splitting, Subspace


@dataclass(frozen=True)
class ZellnerSiow(Splitting):
    """A Cauchy prior on the effects, shaped as their estimates' covariance for one observation.

    It has nothing to tune. The complexity of an order depends on the group sizes.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> result = bih.evaluate(model, "con > amn > pat = sim", prior=bih.priors.ZellnerSiow())
    >>> round(result.bayes_factor("H1", "Hu"), 1)
    5.9
    """

    def completion(self, space: Subspace) -> Completion:
        """Mix g-priors over an inverse gamma."""
        return mixed(space, space.basis * space.summary.count**0.5, *cauchy_scales(space))
