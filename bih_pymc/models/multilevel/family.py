"""Two-level linear models."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from bih_pymc.data.columns import Names
from bih_pymc.data.design import dense
from bih_pymc.graphs.chains import Chains
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.names import Axis
from bih_pymc.hypotheses.standardized import is_conditionally_normal
from bih_pymc.models.base import Family
from bih_pymc.models.linear import variables as normal
from bih_pymc.models.multilevel.kernels import TAILS
from bih_pymc.models.multilevel.prior import ClusterPrior
from bih_pymc.models.multilevel.summary import ClusterData, ClusterSummary, read_clusters
from bih_pymc.models.naming import add_axes
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior


def multilevel(
    formula: str, data: pd.DataFrame, *, as_is: Names = None, prior: Prior | None = None
) -> pm.Model:
    """Build a linear model with correlated effects that vary between clusters.

    Parameters
    ----------
    formula : str
        As for `regression`, with one bracket such as ``(1 + x | school)``. For crossed or deeper
        nesting, pass a Bambi model to `evaluate`.
    data : pandas.DataFrame
        One row an observation. Rows with missing values are dropped, and the result says so.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default ``priors.Encompassing()``.

    Returns
    -------
    pymc.Model
        With the fixed effects ``beta[term]``, ``sigma2``, the cluster effects ``u`` and their
        covariance ``V``.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> data = bih.load_dataset("blood_pressure_synthetic").query("outcome == 'dbp'")
    >>> model = bih.multilevel("stress ~ baseline + (1 | group)", data)
    >>> round(bih.evaluate(model, "baseline > 0", random_seed=1).bayes_factor("H1", "Hu"), 2)
    2.0
    """
    return Multilevel(
        Encompassing() if prior is None else prior, read_clusters(formula, data, as_is)
    ).model()


@dataclass(frozen=True)
class Multilevel(Family):
    """Fixed effects, and normal effects of clusters."""

    data: ClusterData

    @property
    def summary(self) -> ClusterSummary:
        """The sufficient statistics."""
        return self.data.summary

    @property
    def description(self) -> str:
        """What is compared."""
        return f"{normal.regression_of(self.data.fixed)}, clustered by {self.data.clusters.name}"

    def covers(self, hypothesis: Hypothesis) -> bool:
        """Return whether a hypothesis is on coefficients that are normal given the variances."""
        coefficients = self.parameters.coefficients
        return super().covers(hypothesis) and is_conditionally_normal(hypothesis, coefficients)

    def named(self, found: dict[str, Array], used: ClusterPrior) -> dict[str, Array]:
        """Add the variables behind the cluster effects and their covariance."""
        basis = self.summary.basis
        sds = np.sqrt(2 * TAILS / found["mixers"])[..., None, :]
        wishart = normal.symmetric(np.linalg.inv(found["cov"]) * sds * sds.mT)
        return {
            "beta": found["coefficients"],
            "sigma2": found["sigma2"],
            "V": normal.symmetric(basis @ found["cov"] @ basis.T),
            "u": found["effects"] @ basis.T,
            "V_mixers": found["mixers"] * used.scales**2,
            normal.WISHART: wishart,
            "u_offset": found["effects"] / sds @ np.linalg.cholesky(wishart),
        }

    def log_likelihood(self, used: object, chains: Chains) -> list[Array]:
        """Return each row's log likelihood for each draw, given its cluster's effects."""
        data, posterior = self.data, chains.idata.posterior
        outcome, codes = data.fixed.outcome.values, data.clusters.codes
        rows, size = slice(0, len(outcome)), posterior["sigma2"].size
        varying, width = dense(data.varying, rows), len(self.summary.effects)
        places = (
            np.arange(len(codes)).repeat(width),
            (codes.astype(int)[:, None] * width + np.arange(width)).ravel(),
        )
        effects = sparse.csr_array(
            (varying.ravel(), places), (len(codes), len(data.clusters) * width)
        )
        logs = posterior["beta"].to_numpy().reshape(size, -1) @ dense(data.fixed.blocks, rows).T
        for chunk, own in zip(
            np.array_split(logs, 1 + size // 64),
            np.array_split(posterior["u"].to_numpy().reshape(size, -1), 1 + size // 64),
            strict=True,
        ):
            chunk += (effects @ own.T).T
        return [
            normal.log_densities(logs, outcome, posterior["sigma2"].to_numpy().reshape(size, 1))
        ]

    def build(self, used: ClusterPrior) -> pm.Model:
        """Return the PyMC model."""
        data, summary, size = self.data, self.summary, len(used.scales)
        (variable,), effects = summary.pooled.coefficients, Axis(summary.effects)
        with pm.Model(model=None) as model:
            terms = add_axes(model, ["term"], variable.axes)
            names = [data.clusters.name, "effect", "other_effect"]
            cluster, *pair = add_axes(model, names, [data.clusters.axis, effects, effects])
            mixers = pm.InverseGamma("V_mixers", 0.5, 1, dims=pair[0])
            sds = used.scales * pt.sqrt(2 * TAILS / mixers)
            root = (summary.basis * sds) @ normal.covariance_root(TAILS + size - 1, tuple(pair))
            cov = pm.Deterministic("V", root @ root.T, dims=pair)
            shape = used.sigma2_df / 2
            sigma2 = pm.InverseGamma("sigma2", shape, shape * used.sigma2_scale)
            beta = normal.coefficients(variable, used, terms, 0, [sigma2, cov])
            offsets = pm.Normal("u_offset", dims=(cluster, pair[0]))
            u = pm.Deterministic("u", offsets @ root.T, dims=(cluster, pair[0]))
            varying = dense(data.varying, slice(0, len(data.clusters.codes)))
            expected = normal.linear_predictor(data.fixed.blocks, beta) + (
                u[pt.constant(data.clusters.codes)] * varying
            ).sum(axis=1)
            normal.observe(data.fixed.outcome, expected, sigma2, "normal")
        return model
