"""The main call: a model and hypotheses in, Bayes factors out."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from bih_pymc.errors import ModelError, listing
from bih_pymc.evaluation.result import Evaluation
from bih_pymc.evaluation.weighing import METHODS, Scales
from bih_pymc.evaluation.weights import Weights, read_weights
from bih_pymc.families.family import Family, stamp_of
from bih_pymc.hypotheses.reader import Hypotheses, read_hypotheses
from bih_pymc.priors.prior import Prior, require_positive


def evaluate(
    model: Any,
    hypotheses: Hypotheses,
    *,
    prior: Prior | None = None,
    delta: float | None = None,
    define: Mapping[str, str] | None = None,
    weights: Weights = None,
    method: Literal["auto", "count"] = "auto",
    precision: float | None = None,
    random_seed: int | np.random.Generator | None = None,
) -> Evaluation:
    """Compute the Bayes factors of informative hypotheses.

    Parameters
    ----------
    model
        A builder's model, or the result of `from_estimates`.
    hypotheses : str, list or dict
        Constraints on the parameters. In a string, ``;`` or a line break starts the next
        hypothesis. A dict gives them names.
    prior : optional
        One of `bih_pymc.priors`, in place of the model's own.
    delta : float, optional
        The largest difference that ``~`` counts as about equal.
    define : dict, optional
        Shorthands: names for expressions of the parameters.
    weights : list or dict, optional
        Prior weights of the hypotheses, equal by default. ``Hu`` and ``Hc`` get the mean weight
        unless the dict names them.
    method : {"auto", "count"}
        The best route, or the textbook count of draws.
    precision : float, optional
        The wanted standard error of a log Bayes factor, by default 0.01.
    random_seed : int or numpy.random.Generator, optional
        One seed gives one answer.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> result = bih.evaluate(model, {"feigned": "con > amn > {pat, sim}"})
    >>> result.table.loc["feigned", ["fit", "complexity", "bf_u"]].astype(float).round(3).tolist()
    [0.998, 0.083, 11.974]
    """
    if method not in METHODS:
        raise ModelError(f"method must be one of {listing(METHODS)}, but it is {method!r}.")
    if precision is not None:
        require_positive("precision", precision)
    stamp = stamp_of(model)
    if not isinstance(model, Family) and not (stamp and stamp.is_current(model)):
        raise ModelError("evaluate needs a builder's model, unchanged, or from_estimates().")
    family = stamp.family if stamp else model
    read = read_hypotheses(hypotheses, family.summary.parameters, delta, define)
    shares = read_weights(weights, [each.name for each in read])
    update = family.update(read, prior)
    scales = Scales(update, method, precision or 0.01, np.random.default_rng(random_seed))
    findings = scales.findings(read, shares, family.summary.notes)
    return Evaluation(findings, update.used, partial(_model_under, model, update.used))


def _model_under(model: Any, used: Any) -> Any:
    stamp = stamp_of(model)
    return (
        model if stamp is None or stamp.used == used else replace(stamp.family, prior=used).model()
    )
