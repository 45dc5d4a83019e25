"""The intrinsic prior."""

import math
from dataclasses import dataclass

import numpy as np

from bih_pymc.models.linear.priors.completion import Completion
from bih_pymc.models.linear.priors.mixtures_of_g import mixed
from bih_pymc.models.linear.priors.shrinkage import scale_nodes
from bih_pymc.models.linear.priors.splitting import Splitting, Subspace


@dataclass(frozen=True)
class Intrinsic(Splitting):
    """The posterior from a smallest training sample, averaged over samples without any effect.

    The training sample has one more observation than there are free coefficients, and the design of
    the whole sample. It has nothing to tune.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> result = bih.evaluate(model, "con > amn > pat = sim", prior=bih.priors.Intrinsic())
    >>> round(result.bayes_factor("H1", "Hu"), 1)
    6.2
    """

    def completion(self, space: Subspace) -> Completion:
        """Mix g-priors over `1 / g ~ Beta(1/2, 1/2)`."""
        x, count = scale_nodes(space.summary.count, space.size), space.summary.count
        log_weights = math.log((x[1] - x[0]) / math.pi) + x / 2 - np.logaddexp(0, x)
        return mixed(
            space, space.basis * (count / (space.size + 1)) ** 0.5, 1 + np.exp(x), log_weights
        )
