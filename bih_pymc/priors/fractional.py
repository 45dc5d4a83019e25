"""The fractional Bayes factor."""

import math
from dataclasses import dataclass

from bih_pymc.errors import ModelError
from bih_pymc.models.linear.priors.completion import Completion
from bih_pymc.models.linear.priors.splitting import Splitting, Subspace
from bih_pymc.priors.prior import require_positive
from bih_pymc.probability.estimate import Estimate


@dataclass(frozen=True)
class Fractional(Splitting):
    """A small fraction of the likelihood serves as the prior, and the rest as the data.

    Parameters
    ----------
    observations : float, optional
        How many observations the fraction is worth; by default one more than there are coefficients.
    centred : bool
        Whether complexity is taken around no effect (Mulder, 2014). If False it is taken around the
        estimates, and then a true order earns little.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> result = bih.evaluate(model, "con > amn > pat = sim", prior=bih.priors.Fractional())
    >>> round(result.bayes_factor("H1", "Hu"), 1)
    4.0
    """

    observations: float | None = None
    centred: bool = True

    def __post_init__(self) -> None:
        if self.observations is not None:
            require_positive("observations", self.observations)

    def completion(self, space: Subspace) -> Completion:
        """Divide the marginal likelihood by that of the fraction."""
        count, size, most = space.summary.count, space.size, space.summary.count - space.summary.df
        used = self.observations or most + 1
        if not most < used < count:
            raise ModelError(
                f"Fractional needs more observations than the {most} coefficients and fewer than "
                f"the {count} rows, not {used:g}."
            )
        log_value = math.lgamma((count - size) / 2) - math.lgamma((used - size) / 2)
        log_value += (count - used) / 2 * math.log(space.null / space.residual)
        prior = space.centred() if self.centred else space.student(used - size)
        return Completion(prior, space.student(count - size), Estimate(log_value))
