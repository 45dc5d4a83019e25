"""The checks of a statsmodels fit that reports its model's own covariance.

Each kind of fit is restated as the working regression that a builder would have had for it.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from bih_pymc.assumptions import proportionality
from bih_pymc.assumptions.adjustment import Assessment
from bih_pymc.assumptions.checks import AssumptionCheck
from bih_pymc.assumptions.mixed import Effects, MixedRegression, assessed_mixed
from bih_pymc.assumptions.rows import Request, assessed
from bih_pymc.assumptions.sandwich import matrix_power
from bih_pymc.assumptions.working import Pearson, WorkingRegression
from bih_pymc.data.columns import Factor, Numeric
from bih_pymc.data.design import Block
from bih_pymc.hypotheses import Array, Axis
from bih_pymc.models.estimates.reading import Reading
from bih_pymc.models.regression.families.cox import Cox


def assess_fit(reading: Reading) -> Assessment:
    """Check a fit of a kind that has checks, unless the user has chosen its covariance."""
    check = _CHECKS.get(type(reading.fit.model).__name__)
    if (
        check is None
        or reading.covariance_type
        or not reading.counts.all()
        or reading.cases <= reading.size
    ):
        return Assessment()
    with np.errstate(all="ignore"):
        return check(reading)


def _term_of(name: str) -> str:
    return re.sub(r"\[.*?\]", "", str(name))


def _blocks(design: Array, names: Sequence[str]) -> list[Block]:
    """Cut a design into its terms. Columns of zeros and ones that exclude each other are a factor."""
    blocks = []
    for term, members in groupby(range(design.shape[1]), key=lambda k: _term_of(names[k])):
        places = list(members)
        columns, labels = design[:, places], tuple(str(names[k]) for k in places)
        if len(places) == 1 and not np.ptp(columns):
            blocks.append(Block(labels, codings=(columns[:1],)))
        elif ((columns == 0) | (columns == 1)).all() and columns.sum(axis=1).max() == 1:
            codes = (columns @ np.arange(1, len(places) + 1)).astype(np.intp)
            factor = Factor(term, codes, Axis(("", *labels)))
            blocks.append(Block(labels, (factor,), (np.eye(len(places) + 1)[:, 1:],)))
        else:
            sources = frozenset(term.split(":"))
            numbers = (
                Numeric(label, x, sources) for label, x in zip(labels, columns.T, strict=True)
            )
            blocks += [Block((number.name,), number=number) for number in numbers]
    return blocks


def _working(
    reading: Reading, scores: Array, curvatures: Array, counts: Array | None = None
) -> WorkingRegression:
    blocks = _blocks(np.asarray(reading.fit.model.exog, dtype=float), reading.names)
    counts = np.ones(len(scores)) if counts is None else np.asarray(counts, dtype=float)
    df = float(np.min(reading.df))
    return WorkingRegression(
        blocks, reading.values[: reading.size], scores, curvatures, counts, df=df
    )


def _least_squares(reading: Reading) -> Assessment:
    fit = reading.fit
    precisions = np.broadcast_to(
        getattr(fit.model, "weights", 1.0) / fit.scale, len(fit.model.endog)
    )
    return assessed(
        _working(reading, np.asarray(fit.resid) * precisions, precisions), Request(reading.robust)
    )


def _discrete(
    reading: Reading,
    means: Array,
    slopes: Array,
    variances: Array,
    kurtoses: Array | None,
    counts: Array | None = None,
) -> Assessment:
    """Check a discrete outcome, given the derivatives of its means by the linear predictor."""
    misses, variances = reading.fit.model.endog - means, variances.clip(1e-300)
    rows = _working(reading, misses * slopes / variances, slopes**2 / variances, counts)
    has_counts = kurtoses is not None and np.isfinite(kurtoses).any()
    pearson = (
        Pearson(misses / np.sqrt(variances), kurtoses)
        if kurtoses is not None and has_counts
        else None
    )
    return assessed(replace(rows, is_continuous=False, pearson=pearson), Request(reading.robust))


def _generalized(reading: Reading) -> Assessment:
    fit, model = reading.fit, reading.fit.model
    family, means = type(model.family).__name__, np.asarray(fit.mu)
    trials = model.var_weights * model.n_trials
    slopes, variances = (
        1 / model.family.link.deriv(means),
        fit.scale * model.family.variance(means) / trials,
    )
    if family == "Binomial":
        kurtoses = np.where(trials > 1, 1 / (variances * trials**2) - 6 / trials, np.inf)
    elif family in ("Poisson", "NegativeBinomial"):
        kurtoses = 6 * getattr(model.family, "alpha", 0.0) + 1 / (variances * trials**2)
    else:
        scores = (model.endog - means) * slopes / variances
        return assessed(
            _working(reading, scores, slopes**2 / variances, model.freq_weights), Request()
        )
    return _discrete(reading, means, slopes, variances, kurtoses, model.freq_weights)


def _counts(reading: Reading) -> Assessment:
    """Check a Poisson or a negative binomial fit, whose variance is `mu + alpha * mu**power`."""
    model, means = reading.fit.model, np.asarray(reading.fit.predict())
    method = getattr(model, "loglike_method", "")
    alpha = reading.values[-1] if reading.nuisance_count else float(method == "geometric")
    power = getattr(model, "parameterization", 1 if method == "nb1" else 2)
    squared_cvs = max(alpha, 0) * means ** (power - 2)
    variances = means * (1 + means * squared_cvs)
    return _discrete(reading, means, means, variances, 6 * squared_cvs + 1 / variances)


def _binary(reading: Reading) -> Assessment:
    fit = reading.fit
    chances, slopes = np.asarray(fit.predict()), fit.model.pdf(fit.predict(which="linear"))
    return _discrete(reading, chances, slopes, chances * (1 - chances), None)


def _mixed(reading: Reading) -> Assessment:
    fit, model = reading.fit, reading.fit.model
    if model.k_vc:
        return Assessment()
    precisions = np.full(len(model.endog), 1 / fit.scale)
    residuals = model.endog - model.exog @ reading.values[: reading.size]
    labels, codes = np.unique(model.groups, return_inverse=True)
    clusters = Factor("groups", codes, Axis(tuple(map(str, labels))))
    columns = np.asarray(model.exog_re, dtype=float)
    varying = _blocks(columns, model.data.exog_re_names)
    effects = Effects(
        clusters,
        columns @ matrix_power(np.asarray(fit.cov_re) / fit.scale, 0.5) * fit.scale**0.5,
        varying,
    )
    rows = _working(reading, residuals * precisions, precisions)
    checks, adjustment, _ = assessed_mixed(
        MixedRegression(rows, [effects]).at_modes(), Request(reading.robust)
    )
    advised = (
        replace(x, fuller_model=x.fuller_model and "add that slope to re_formula=") for x in checks
    )
    return Assessment(tuple(advised), adjustment)


def _with_changes(
    reading: Reading, changes: proportionality.Changes | None, words: AssumptionCheck
) -> Assessment:
    if changes is None:
        return Assessment()
    terms, unit = (
        np.array([_term_of(x) for x in reading.names[: reading.size]]),
        np.eye(reading.size),
    )
    contrasts = {term: unit[terms == term] for term in dict.fromkeys(terms.tolist())}
    estimates = reading.values[: reading.size]
    found = partial(
        proportionality.varying_effects, changes, estimates, contrasts, np.ones(reading.size), words
    )
    return Assessment(on_contrasts=found)


def _hazards(reading: Reading) -> Assessment:
    model, factor = reading.fit.model, np.linalg.cholesky(reading.cov)
    if model.entry is not None and np.any(model.entry):
        return Assessment()
    strata = np.zeros(len(model.endog)) if model.strata is None else model.strata
    likelihood = Cox(
        np.asarray(model.endog, float),
        (model.status == 1) * 1.0,
        np.unique(strata, return_inverse=True)[1],
    )
    eta = model.exog @ reading.values + (0 if model.offset is None else model.offset)
    residuals = likelihood.residuals(eta, (model.exog @ factor).T)
    changes = proportionality.over_time(residuals.schoenfeld, residuals.times)
    return _with_changes(
        reading, changes.times(factor) if changes else None, proportionality.HAZARDS
    )


def _odds(reading: Reading) -> Assessment:
    model, ones = reading.fit.model, np.ones(len(reading.counts))
    if model.k_levels < 3:
        return Assessment()
    chosen = np.array(proportionality.compared_cutpoints(model.endog, ones))
    cutpoints = model.transform_threshold_params(reading.values)[1:-1][chosen]
    distances = cutpoints[:, None] - model.predict(reading.values, which="linpred")
    design = np.column_stack(
        [ones, (model.exog - model.exog.mean(axis=0)) / model.exog.std(axis=0)]
    )
    is_above, chances = model.endog > chosen[:, None], 1 - model.cdf(distances)
    changes = proportionality.over_cutpoints(design, is_above, chances, model.pdf(distances), ones)
    to_slopes = np.eye(design.shape[1])[1:] / model.exog.std(axis=0)[:, None]
    return _with_changes(reading, changes.times(to_slopes), proportionality.ODDS)


_CHECKS: dict[str, Callable[[Reading], Assessment]] = {
    "OLS": _least_squares,
    "WLS": _least_squares,
    "GLM": _generalized,
    "Poisson": _counts,
    "NegativeBinomial": _counts,
    "NegativeBinomialP": _counts,
    "Logit": _binary,
    "Probit": _binary,
    "MixedLM": _mixed,
    "PHReg": _hazards,
    "OrderedModel": _odds,
}
