"""Repeated measures with an unstructured covariance."""

import math
from collections.abc import Sequence

import numpy as np
import pymc as pm

from bih_pymc.data import columns
from bih_pymc.data.coding import lone_labels, require_varying
from bih_pymc.data.columns import Factor, Names, Numeric
from bih_pymc.data.design import Block, cells_of
from bih_pymc.data.frames import Frame, as_pandas
from bih_pymc.data.groups import GroupDesign, by_groups
from bih_pymc.data.scores import MOST_MEANS, Scores, read_scores
from bih_pymc.errors import DataError, listed
from bih_pymc.hypotheses import Axis
from bih_pymc.models.linear.group_variances import require_equal_var
from bih_pymc.models.linear.vectors.family import MultivariateRegression
from bih_pymc.models.linear.vectors.fit import pooled_fit
from bih_pymc.models.linear.vectors.spec import MultivariateSpec, score_axis
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.models.repeated_measures.long import read_long
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior


def repeated_measures(
    data: Frame,
    measures: str | Sequence[str],
    between: str | Sequence[str] | None = None,
    *,
    within: Names = None,
    subject: Names = None,
    covariates: Names = None,
    equal_var: bool | None = None,
    robust: bool | None = None,
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build a multivariate normal model for several measures of each person.

    With two measures and no groups it is the paired comparison. People who lack some measures are
    kept, which is right if whether a score is missing depends only on what was observed.

    Parameters
    ----------
    data : DataFrame
        One row a person or, with `within` and `subject`, one row a measurement.
    measures : list of str, or str
        The columns of the measures in their order, or the one column of scores. Measures that a
        hypothesis compares must be on one scale.
    between : str or list of str, optional
        The columns that put people in groups.
    within, subject : str or list of str, optional
        The columns that say at which visit, and of whom, each score was taken.
    covariates : str or list of str, optional
        Numbers that each person has once. Each gets a slope for each measure, and ``mu`` is then the
        adjusted mean.
    equal_var : bool, optional
        Whether all groups have one covariance, or each its own ``Sigma[between..., a, b]``. By default
        they have one, unless the data favour unequal ones by over 100 to 1.
    robust : bool, optional
        By default the model's assumptions are checked, and the standard errors are adjusted as far as
        those fail. ``False`` keeps the model as stated, and ``True`` always adjusts.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default ``priors.Encompassing()``.

    Returns
    -------
    pymc.Model
        With ``mu[between..., within...]``, any slopes ``beta[covariate, within...]``, and the
        covariance ``Sigma``.

    References
    ----------
    Mulder, Klugkist, van de Schoot, Meeus, Selfhout & Hoijtink (2009). Bayesian model selection of
    informative hypotheses for repeated measurements. Journal of Mathematical Psychology, 53, 530-546.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> data = bih.load_dataset("confidence_synthetic")
    >>> model = bih.repeated_measures(data, ["a", "b"], between="condition")
    >>> round(bih.evaluate(model, "mu[1, b] > mu[1, a]", random_seed=1).bayes_factor("H1", "Hu"), 2)
    2.0
    """
    data = as_pandas(data)
    require_equal_var(equal_var)
    names = columns.names_in(measures, "measures")
    numbers = columns.names_in(covariates, "covariates")
    _require_few_means(1, len(numbers), len(names))  # The groups are counted once they are read.
    if within is None and subject is None:
        columns.require_frame(data)
        groups = columns.names_in(between, "between")
        if len(names) < 2 or len({*names, *groups, *numbers}) < len([*names, *groups, *numbers]):
            raise DataError(
                "measures must list two or more columns, none of which is in between or covariates. If "
                "your data have a row for each measurement, name its column, and pass within= and subject=."
            )
        scores = read_scores(data, names, groups, numbers, as_is)
    else:
        scores = read_long(data, measures, within, subject, between, covariates, as_is)
    prior = Encompassing() if prior is None else prior
    return MultivariateRegression.of(prior, measures_spec(scores), equal_var, robust).model()


def measures_spec(scores: Scores) -> MultivariateSpec:
    """Give each measure a mean in each group, and a slope on each centred covariate."""
    values, within, factors = scores.values, scores.within, scores.factors
    names, count = score_axis(within).labels, math.prod(map(len, factors))
    _require_few_means(count, len(scores.covariates), len(names))
    # Even a single group is a factor, so that `cohens_d` never takes a binary covariate for the groups.
    cells = cells_of(factors) if factors else np.zeros(len(values), dtype=np.int8)
    group = Factor("cell", cells, Axis(tuple(map(str, range(count)))))
    blocks = [Block(group.axis.labels, (group,), (np.eye(count),))]
    for k, each in enumerate(scores.covariates):
        require_varying(each)
        blocks.append(Block((each.name,), number=Numeric(str(k), each.values - each.values.mean())))
    notes = (*scores.notes, *lone_labels(factors), *scores.on_gaps)
    design = GroupDesign(blocks, Numeric("scores", values), notes, factors, scores.covariates)
    over = "" if list(within) == ["measure"] else f" over {' and '.join(within)}"
    groups = by_groups(factors, (each.name for each in scores.covariates))
    description = f"the means of the repeated measures {listed(names)}{over}{groups}"
    fit = pooled_fit(values, names, design)
    return MultivariateSpec(Predictor.of(design), within, fit, description, has_one_unit=True)


def _require_few_means(groups: int, covariates: int, measures: int) -> None:
    """Refuse a model past the limit on its means, among which the slopes count."""
    if (size := (groups + covariates) * measures) > MOST_MEANS:
        raise DataError(f"The model has at least {size:,} means, past the limit of {MOST_MEANS}.")
