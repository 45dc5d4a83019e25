"""Random-effects meta-analysis and meta-regression."""

from collections import Counter
from collections.abc import Sequence

import pymc as pm

from bih_pymc.assumptions.checks import read_robust
from bih_pymc.assumptions.rows import Request
from bih_pymc.data.coding import regression_design
from bih_pymc.data.columns import (
    Names,
    column,
    label_of,
    meant_as_is,
    names_in,
    read_numbers,
    require_frame,
)
from bih_pymc.data.formulas import Outcome, Variables, read_formula
from bih_pymc.data.frames import Frame, as_pandas
from bih_pymc.data.groups import group_design
from bih_pymc.data.outcomes import require_rows
from bih_pymc.data.studies import require_additive_scale, require_error_kind, without_pooled_rows
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Axis
from bih_pymc.hypotheses.names import canonical
from bih_pymc.models.regression.likelihoods import KnownVariances
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.univariate.family import regression_family
from bih_pymc.priors.prior import Prior


def meta_analysis(
    data: Frame,
    effect: str,
    se: str | None = None,
    moderators: str | Sequence[str] | None = None,
    *,
    variance: str | None = None,
    study: str | None = None,
    robust: bool | None = None,
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build a model of study effects that vary around their mean, with an SD `tau`.

    The hypothesis ``tau = 0`` is the fixed-effect model.

    Parameters
    ----------
    data : DataFrame
        One row a study. Rows with missing values are dropped, and so are rows such as ``Total``
        that hold the pooled estimate. The result says so.
    effect : str
        The column with each study's estimate. Ratios must be logarithms.
    se : str, optional
        The column with their standard errors.
    moderators : str or list of str, optional
        Columns that the effect may depend on, or the right-hand side of a formula.
    variance : str, optional
        In place of `se`, the column with their sampling variances, such as metafor's ``vi``.
    study : str, optional
        The column with the studies' names, for ``theta[study]``. By default they are the frame's index.
    robust : bool, optional
        By default the model's assumptions are checked, and the standard errors are adjusted as far as
        those fail. ``False`` keeps the model as stated, and ``True`` always adjusts.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default ``priors.Encompassing()``, which no unit of the effects changes.

    Returns
    -------
    pymc.Model
        With ``tau``, and the mean ``mu``. With moderators it has ``beta[term]`` instead, and
        ``mu[level]`` for any factors, as `regression` has. A hypothesis can also name each
        study's true effect, ``theta[study]``.

    References
    ----------
    Higgins, Thompson & Spiegelhalter (2009). A re-evaluation of random-effects meta-analysis.
    JRSS A, 172, 137-159.

    Examples
    --------
    >>> import pandas as pd
    >>> import bih_pymc as bih
    >>> studies = pd.DataFrame({"d": [0.3, 0.5, 0.2, 0.4, 0.6], "se": [0.2, 0.25, 0.15, 0.2, 0.3]})
    >>> result = bih.evaluate(bih.meta_analysis(studies, "d", "se"), "mu > 0", random_seed=1)
    >>> round(result.bayes_factor("H1", "Hu"), 1)
    2.0
    """
    data = as_pandas(data)
    robust = read_robust(robust)
    require_frame(data)
    if (se is None) == (variance is None):
        raise DataError("Pass either se=, the column of standard errors, or variance=.")
    is_variance, error = se is None, variance if se is None else se
    if not (isinstance(effect, str) and isinstance(error, str)) or effect == error:
        raise DataError("effect and se, or effect and variance, must name two columns of the data.")
    meant, power = meant_as_is(as_is, data.columns), 1 if is_variance else 2
    require_error_kind(data, column(data, effect), column(data, error), is_variance, meant)
    require_additive_scale(data, column(data, effect), meant)
    data, removed = without_pooled_rows(data, effect, error, is_variance, meant)
    if isinstance(moderators, str) and moderators not in data.columns:
        terms = moderators.strip().removeprefix("~")
    else:
        terms = " + ".join(f"`{name}`" for name in names_in(moderators, "moderators"))
    formula = f"`{effect}` ~ {terms or 1}"
    variables = read_formula(
        formula, data, as_is, Outcome.SKEWED, [error] if study is None else [error, study]
    )
    variables.notes.extend(removed)
    errors = read_numbers(variables.originals[error])
    require_rows(variables.originals[error], errors > 0, "must be positive")
    if terms:
        predictor = Predictor.of(regression_design(formula, variables, standardize=False))
    else:
        predictor = Predictor.of(group_design(formula, variables))
    if len(errors) <= predictor.size:
        raise DataError(
            f"There are too few studies: {len(errors)}, where at least {predictor.size + 1} are needed."
        )
    likelihood = KnownVariances(variables.outcome.values, errors**power)
    spec = RegressionSpec(
        predictor,
        likelihood,
        effect,
        f"{len(errors):,} studies",
        request=Request(robust),
        studies=_studies(variables, error, study),
    )
    return regression_family(spec, prior).model()


def _studies(variables: Variables, error: str, study: str | None) -> Axis:
    """Name the rows by a column, or by the frame's index, or else by their numbers from 1."""
    given = variables.originals[error].index if study is None else variables.originals[study]
    labels = [canonical(label_of(value)).strip() for value in given]
    if not (repeated := [label for label, count in Counter(labels).items() if count > 1]):
        return Axis(tuple(labels))
    if study is None:
        return Axis(tuple(map(str, range(1, len(labels) + 1))))
    raise DataError(
        f"{study!r} has several rows for {listing(repeated)}. Effects from one study are not "
        "independent, so combine them into one row first."
    )
