"""Repeated measures with an unstructured covariance."""

from collections.abc import Sequence
from dataclasses import dataclass

import pymc as pm

from bih_pymc.data import columns
from bih_pymc.data.columns import Names
from bih_pymc.data.frames import Frame, as_pandas
from bih_pymc.data.groups import by_groups
from bih_pymc.data.scores import read_scores
from bih_pymc.errors import DataError, listed
from bih_pymc.models.linear.group_means import require_equal_var
from bih_pymc.models.linear.vectors.family import VectorFamily
from bih_pymc.models.repeated_measures.long import read_long
from bih_pymc.models.repeated_measures.summary import (
    MeasuresSummary,
    measures_summary,
    require_few_means,
)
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
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build a multivariate normal model for several measures of each person.

    With two measures and no groups it is the paired comparison. People who lack some measures are
    kept, which is right if their gaps depend only on what was observed.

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
    require_few_means(1, len(numbers), len(names))  # The groups are counted once they are read.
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
    return RepeatedMeasures(
        Encompassing() if prior is None else prior, measures_summary(scores), equal_var
    ).model()


@dataclass(frozen=True)
class RepeatedMeasures(VectorFamily[MeasuresSummary]):
    """A vector of means for each group."""

    @property
    def description(self) -> str:
        """What is compared."""
        scores = self.data.scores
        groups = by_groups(scores.factors, (covariate.name for covariate in scores.covariates))
        over = "" if list(scores.within) == ["measure"] else f" over {' and '.join(scores.within)}"
        measures = f"the repeated measures {listed(self.data.measures.labels)}{over}"
        return f"the means of {measures}{groups}{self.covariances}"

    @property
    def dimensions(self) -> tuple[list[list[str]], list[str]]:
        """The names of each variable's first axes, and of the last ones, which are those of the scores."""
        scores = self.data.scores
        return [[factor.name for factor in scores.factors], ["covariate"]], list(scores.within)
