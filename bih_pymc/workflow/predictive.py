"""How well each hypothesis predicts: the L measure, DIC, LPML and PSIS-LOO."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp, softmax

from bih_pymc.data.design import chunks
from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Sampler
from bih_pymc.graphs.trees import dataset
from bih_pymc.hypotheses import Array, Hypotheses, unconstrained
from bih_pymc.models.base import Criteria
from bih_pymc.priors.prior import Prior
from bih_pymc.probability.constants import BATCH_SIZE, RANK_TOLERANCE
from bih_pymc.probability.draws import effective_size
from bih_pymc.sources.base import AnyModel, read_all
from bih_pymc.sources.dispatch import source_of

_CRITERIA = ["l_measure", "dic", "p_d", "lpml", "elpd_loo"]
_COLUMNS = [*_CRITERIA, "l_noise", "l_uncertainty", "l_misfit", "note"]
_COLUMNS += [f"mcse_{name}" for name in _CRITERIA]
_NO_PREDICTIONS = "l_measure is unavailable: the likelihood gives no draws of the outcome."
_NO_ROWS = "lpml and elpd_loo are unavailable: they need a term for each person."
_TOO_MANY_ROWS = "lpml and elpd_loo are unavailable: rows times draws pass 50 million."


def predictive_criteria(
    model: AnyModel,
    hypotheses: Hypotheses,
    *,
    nu: float = 0.5,
    prior: Prior | None = None,
    delta: float | None = None,
    define: Mapping[str, str] | None = None,
    draws: int = 1000,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    sample_kwargs: Mapping[str, object] | None = None,
) -> pd.DataFrame:
    """Compare hypotheses by how well they predict, not by their probability.

    These criteria expose a wrong constraint, but hardly reward a right one. Their differences have
    no calibrated scale, so they are never turned into probabilities.

    Parameters
    ----------
    model
        A builder's model, or any PyMC or Bambi model.
    hypotheses : str, list or dict
        As in `evaluate`.
    nu : float
        The weight of the misfit in the L measure, between 0 and 1.
    prior : optional
        By default the model's own. For a linear model with the default prior and constraints on
        contrasts it is ``priors.Conjugate(a0=0.0001)``, under which the criteria are exact,
        but for long orders on correlated coefficients, which take draws.
    draws : int
        The number of draws in each of four chains, where draws are needed.
    delta, define, random_seed, progressbar, sample_kwargs : optional
        As in `evaluate`.

    Returns
    -------
    pandas.DataFrame
        A row for each hypothesis and for ``Hu``. Lower is better for ``l_measure`` and ``dic``, and
        higher for ``lpml`` and ``elpd_loo``. ``attrs["log_cpo"]`` holds each person's term of
        ``lpml``, and ``note`` says what is unavailable or doubtful. ``mcse_l_measure``,
        ``mcse_dic``, ``mcse_p_d``, ``mcse_lpml`` and ``mcse_elpd_loo`` are the Monte Carlo standard
        errors: how much each number varies from seed to seed, and 0 where it is exact.

    References
    ----------
    Ibrahim, Chen & Sinha (2001). Criterion-based methods for Bayesian model assessment. Statistica
    Sinica, 11, 419-443.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> bih.predictive_criteria(model, "con > amn > pat = sim").dic.round().to_dict()
    {'H1': 368.0, 'Hu': 364.0}
    """
    if not 0 <= nu <= 1:
        raise ModelError(f"nu must lie between 0 and 1, but it is {nu!r}.")
    source = source_of(model, prior=prior)
    if source.family:
        source = replace(source, family=source.family.for_prediction(prior))
    source, read = read_all(source, hypotheses, delta, define)
    rng = np.random.default_rng(random_seed)
    sampler = Sampler.of(rng, progressbar, sample_kwargs, draws=draws, chains=4)
    read.append(unconstrained())
    rows, ordinates = {}, {}
    for hypothesis, criteria in zip(read, source.criteria(read, sampler), strict=True):
        parts, (left_out, log_cpo) = criteria.parts.values, _left_out(criteria)
        weights = {"l_noise": 1, "l_uncertainty": 1, "l_misfit": nu}
        l_measure = sum(weight * parts[name] for name, weight in weights.items())
        sums = {"l_measure": weights, "dic": {"dic": 1.0}, "p_d": {"p_d": 1.0}}
        errors = {f"mcse_{name}": criteria.parts.mcse(each) for name, each in sums.items()}
        if math.isnan(l_measure):
            left_out["note"] = f"{_NO_PREDICTIONS} {left_out['note']}".strip()
        rows[hypothesis.name] = {**parts, **left_out, **errors, "l_measure": l_measure}
        ordinates[hypothesis.name] = tuple(log_cpo.tolist())
    table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=_COLUMNS)
    table.attrs["log_cpo"] = ordinates
    return table


def _left_out(criteria: Criteria) -> tuple[dict[str, float | str], Array]:
    """Return the criteria that leave each person out, and each person's term of `lpml`."""
    if (logs := criteria.log_likelihood) is None:
        return {"note": _TOO_MANY_ROWS if criteria.is_too_large else _NO_ROWS}, np.empty(0)
    people = chunks(logs.shape[-1], BATCH_SIZE // logs[..., 0].size)
    parts = [_LeftOut.of(logs[..., some]) for some in people]
    doubtful = sum(part.doubtful for part in parts)
    note = f"Pareto k is high for {doubtful} observations, so the draws estimate theirs poorly."
    if (replicates := criteria.log_ordinates) is None:
        log_cpo = np.concatenate([part.log_cpo for part in parts])
        mcse_lpml = _mcse_of_mean(np.sum([part.cpo_influence for part in parts], axis=0))
    else:
        log_cpo, count = replicates.mean(axis=0), len(replicates)
        sums = replicates[:, np.isfinite(log_cpo)].sum(axis=1)
        mcse_lpml = float(sums.std(ddof=1)) / count**0.5 if count > 1 else 0.0
    columns = {
        "lpml": float(log_cpo.sum()),
        "elpd_loo": sum(part.elpd for part in parts),
        "mcse_lpml": mcse_lpml,
        "mcse_elpd_loo": _mcse_of_mean(np.sum([part.loo_influence for part in parts], axis=0)),
    }
    return {**columns, "note": note if doubtful else ""}, log_cpo


class _LeftOut(NamedTuple):
    """Some people's terms of PSIS-LOO and of the harmonic mean of the likelihood.

    All people share the draws, so their errors are not independent. An influence linearises each
    person's term, and adds the people up within each draw.
    """

    elpd: float
    doubtful: int
    log_cpo: Array
    loo_influence: Array
    cpo_influence: Array

    @classmethod
    def of(cls, logs: Array) -> "_LeftOut":
        import arviz as az  # Slow to import.

        size = logs[..., 0].size
        log_cpo = math.log(size) - logsumexp(-logs, axis=(0, 1))
        cpo_influence = np.exp(log_cpo - logs).sum(axis=-1)
        # A term that no parameter moves, as of an event alone in its risk set, has no tail to smooth.
        is_fixed = np.ptp(logs, axis=(0, 1)) < RANK_TOLERANCE
        fixed, logs = float(log_cpo[is_fixed].sum()), logs[..., ~is_fixed]
        if is_fixed.all():
            return cls(fixed, 0, log_cpo, 0 * cpo_influence, cpo_influence)
        group = dataset(None, {"y": logs})
        tree = xr.DataTree.from_dict({"posterior": group, "log_likelihood": group})
        with warnings.catch_warnings(action="ignore"):  # The note tells of the same.
            loo = az.loo(tree, pointwise=True, reff=1.0)
        log_weights = loo.log_weights.transpose("chain", "draw", ...).to_numpy()
        shifts = softmax(log_weights + logs, axis=(0, 1)) - softmax(log_weights, axis=(0, 1))
        doubtful = int((loo.pareto_k > loo.good_k).sum())
        return cls(fixed + loo.elpd, doubtful, log_cpo, size * shifts.sum(axis=-1), cpo_influence)


def _mcse_of_mean(chains: Array) -> float:
    return float(chains.std() / effective_size(chains) ** 0.5)
