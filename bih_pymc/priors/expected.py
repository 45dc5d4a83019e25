"""The empirical expected-posterior prior."""

import math
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.models.linear.priors.completion import Completion, Students
from bih_pymc.models.linear.priors.splitting import Splitting, Subspace
from bih_pymc.priors.prior import require_positive, unsuited
from bih_pymc.probability.estimate import Estimate
from bih_pymc.probability.normal.batches import DenseNormals


@dataclass(frozen=True)
class ExpectedPosterior(Splitting):
    """The average of the posteriors from training samples: one person of each group, and one more.

    It needs the raw scores. It is centred on the data, so a true order earns little.

    Parameters
    ----------
    samples : int
        If there are more training samples than this, a fixed random subset defines the prior.

    Examples
    --------
    >>> import pandas as pd
    >>> import bih_pymc as bih
    >>> data = pd.DataFrame({"y": [4.1, 5.3, 3.6, 5.0, 6.2, 6.6], "group": list("aaabbb")})
    >>> result = bih.evaluate(bih.anova("y ~ group", data), "b > a", prior=bih.priors.ExpectedPosterior())
    >>> round(result.bayes_factor("H1", "Hu"), 1)
    1.2
    """

    only_means: ClassVar[bool] = True

    samples: int = 1000

    def __post_init__(self) -> None:
        require_positive("samples", self.samples)

    def completion(self, space: Subspace) -> Completion:
        """Average over the training samples, each of which is added to the data once more."""
        summary = space.summary
        if summary.rows is None:
            raise unsuited("ExpectedPosterior needs the raw scores", summary)
        scores, cells = summary.rows.outcome - summary.grand_mean, summary.rows.cells
        groups = [np.sort(scores[cells == cell]) for cell in np.unique(cells)]
        owners, values = _training(groups, int(self.samples))
        design = space.span[np.unique(cells)][owners]
        gram = design.mT @ design
        pull = np.einsum("lij,li->lj", design, values)
        squares = (values**2).sum(axis=1)
        whole = summary.root @ space.span
        prior, before = _fitted(space, gram, pull, squares, len(groups) + 1)
        joined = gram + whole.T @ whole, pull + whole.T @ space.target, squares + space.null
        posterior, after = _fitted(space, *joined, summary.count + len(groups) + 1)
        logs = after - before
        return Completion(
            Students(prior, 0 * logs, len(groups) + 1 - space.size),
            Students(posterior, logs, summary.count + len(groups) + 1 - space.size),
            Estimate(float(logsumexp(logs))),
        )


def _fitted(
    space: Subspace, gram: Array, pull: Array, squares: Array, count: int
) -> tuple[DenseNormals, Array]:
    """Return the posteriors under a flat prior, and the log marginal likelihoods."""
    roots, df = np.linalg.inv(np.linalg.cholesky(gram)).mT, count - space.size
    along = roots.mT @ pull[..., None]
    residual = squares - (along**2).sum(axis=(1, 2))
    members = DenseNormals(
        (space.span @ roots @ along)[..., 0],
        space.span @ roots * np.sqrt(residual / df)[:, None, None],
    )
    log_volume = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
    return members, math.lgamma(df / 2) - df / 2 * np.log(np.pi * residual) + log_volume


def _training(groups: list[Array], most: int) -> tuple[NDArray[np.intp], Array]:
    """Return the group and the score of each member of each training sample."""
    sizes, rng = np.array([len(group) for group in groups]), np.random.default_rng(0)
    if math.prod(sizes.tolist()) * int((sizes - 1).sum()) <= 2 * most:
        picks = np.array(
            [
                [*own, g, k]
                for own in product(*map(range, sizes))
                for g, first in enumerate(own)
                for k in range(first)
            ]
        )
    else:
        doubled = rng.choice(len(sizes), most, p=(sizes - 1) / (sizes - 1).sum())
        firsts = rng.integers(sizes, size=(most, len(sizes)))
        seconds = (firsts[np.arange(most), doubled] + rng.integers(1, sizes[doubled])) % sizes[
            doubled
        ]
        picks = np.column_stack([firsts, doubled, seconds])
    owners = np.column_stack([np.tile(np.arange(len(sizes)), (len(picks), 1)), picks[:, -2]])
    values = np.concatenate(groups)[(sizes.cumsum() - sizes)[owners] + np.delete(picks, -2, axis=1)]
    # A tied pair leaves no variance, and so no proper posterior.
    untied = (
        np.abs(values[:, -1] - values[np.arange(len(picks)), picks[:, -2]]) > 1e-6 * values.std()
    )
    if not untied.any():
        raise ModelError("ExpectedPosterior found no training sample without a tie.")
    return owners[untied], values[untied]
