"""Latent class models for binary items."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

from bih_pymc.data.columns import Names
from bih_pymc.errors import listed
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.models.base import Family
from bih_pymc.models.latent_class.any_labelling import AnyLabelling
from bih_pymc.models.latent_class.labellings import Labellings
from bih_pymc.models.latent_class.sampler import class_draws
from bih_pymc.models.latent_class.summary import PatternSummary, read_patterns
from bih_pymc.models.naming import add_axes
from bih_pymc.priors.dirichlet import Dirichlet
from bih_pymc.priors.prior import Prior, Update
from bih_pymc.probability.estimate import Distribution


def latent_class(
    data: pd.DataFrame,
    classes: int,
    count: str | None = None,
    *,
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build a mixture of classes, within each of which binary items are independent.

    LatentClasses have no labels of their own, so a hypothesis holds if some labelling satisfies it.

    Parameters
    ----------
    data : pandas.DataFrame
        One column for each item, with two labels such as 0 and 1, or no and yes. Answers may be
        missing.
    classes : int
        The number of classes, which are labelled 1, 2, and so on.
    count : str, optional
        A column with the number of people who gave each row's answers.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default ``priors.Dirichlet(1)``, which is uniform.

    Returns
    -------
    pymc.Model
        With the success probabilities ``p[class, item]`` and the weights ``w[class]``.

    Examples
    --------
    >>> import pandas as pd
    >>> import bih_pymc as bih
    >>> data = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "n": [9, 2, 3, 11]})
    >>> model = bih.latent_class(data, classes=2, count="n")
    >>> round(float(bih.evaluate(model, "p[1, :] < p[2, :]", precision=1).table.complexity["H1"]), 3)
    0.5
    """
    return LatentClass(
        Dirichlet() if prior is None else prior, read_patterns(data, classes, count, as_is)
    ).model()


@dataclass(frozen=True)
class LatentClass(Family):
    """Success probabilities by class, and the classes' weights."""

    data: PatternSummary

    @property
    def summary(self) -> PatternSummary:
        """The response patterns."""
        return self.data

    @property
    def description(self) -> str:
        """What is compared."""
        return f"{self.data.classes} latent classes of the items {listed(self.data.items)}"

    @property
    def moments(self) -> tuple[float, ...]:
        """Those of the answers, as 0 and 1."""
        patterns, counts = self.data.patterns, self.data.counts
        successes = counts @ (patterns == 1).sum(axis=1)
        return float(counts @ (patterns >= 0).sum(axis=1)), successes, successes

    @property
    def _places(self) -> NDArray[np.intp]:
        return Dirichlet().classes(self.data).places

    def draws(self, update: Update, hypothesis: Hypothesis, sampler: Sampler) -> dict[str, Array]:
        """Sample the posterior under a hypothesis."""
        assert isinstance(update.used, Dirichlet)
        return self.parameters.split(
            class_draws(update.used.classes(self.data), hypothesis, sampler)
        )

    def adapted(self, distribution: Distribution) -> Distribution:
        """Read each hypothesis as holding under some labelling."""
        own = isinstance(distribution, AnyLabelling)
        return distribution if own else AnyLabelling(distribution, self._places, is_symmetric=False)

    def truncating(self, hypothesis: Hypothesis) -> Hypothesis:
        """Fix the labels where that changes nothing else, which is when only one labelling fits."""
        labellings = Labellings(hypothesis, self._places)
        return hypothesis if labellings.are_disjoint else labellings.joined

    def comparable(self, idata: Any) -> Any:
        """Sort the rates and the weights over the classes, so that label switching does not show."""
        sorted_ = idata.copy()
        for name in ("p", "w"):
            own = idata.posterior[name].transpose("chain", "draw", ...)
            sorted_.posterior[name] = own.copy(data=np.sort(own.to_numpy(), axis=2))
        return sorted_

    def log_likelihood(self, used: object, chains: Chains) -> list[Array]:
        """Return nothing, since a pattern is no single person to leave out."""
        return []

    def build(self, used: Dirichlet) -> pm.Model:
        """Return the PyMC model."""
        patterns, counts = self.data.patterns, self.data.counts
        with pm.Model(model=None) as model:
            dims = add_axes(model, ["class", "item"], self.parameters.variables["p"].axes)
            p = pm.Beta("p", used.alpha, used.alpha, dims=dims)
            if self.data.classes > 1:
                w = pm.Dirichlet("w", np.full(self.data.classes, used.alpha), dims=dims[0])
            else:
                w = pm.Deterministic("w", pt.ones(1), dims=dims[0])
            logs = (patterns == 1).astype(float) @ pt.log(p).T + (patterns == 0).astype(
                float
            ) @ pt.log1p(-p).T
            random = partial(
                _redrawn, np.unique(patterns < 0, axis=0, return_inverse=True)[1], counts
            )
            chances = pt.logsumexp(logs + pt.log(w), axis=1)
            pm.CustomDist(
                "count",
                chances,
                logp=_logp,
                random=random,
                signature="(n)->(n)",
                dtype="int64",
                observed=counts,
            )
        return model


def _logp(counts: TensorVariable, log_chances: TensorVariable) -> TensorVariable:
    return (counts * log_chances).sum(axis=-1)


def _redrawn(
    gaps: NDArray[np.intp],
    counts: NDArray[np.int64],
    log_chances: Array,
    rng: np.random.Generator,
    size: Any = None,
) -> NDArray[np.int64]:
    """Draw how many would give each observed pattern, among those who left the same items out."""
    chances = np.exp(np.broadcast_to(log_chances, (*(size or log_chances.shape[:-1]), len(counts))))
    drawn = np.empty(chances.shape, dtype=np.int64)
    for own in (gaps == gap for gap in np.unique(gaps)):
        # The last cell takes what is left: all patterns that nobody gave.
        padded = np.concatenate([chances[..., own] * (1 - 1e-12), 0 * chances[..., :1]], axis=-1)
        drawn[..., own] = rng.multinomial(counts[own].sum(), padded)[..., :-1]
    return drawn
