"""The builders that take a formula. Each reads its arguments into the description of a regression."""

import pymc as pm

from bih_pymc.data.clusters import cluster_design
from bih_pymc.data.coding import fixed_design, regression_design
from bih_pymc.data.columns import Names
from bih_pymc.data.frames import Frame, as_pandas
from bih_pymc.data.groups import group_design
from bih_pymc.data.outcome_lists import read_outcomes, require_few_terms, single_formulas
from bih_pymc.data.weighing import Weighing
from bih_pymc.errors import ModelError
from bih_pymc.models.generalized.summary import MOST_COEFFICIENTS
from bih_pymc.models.linear.fits import anova_fit
from bih_pymc.models.linear.group_variances import require_equal_var
from bih_pymc.models.multivariate.family import multivariate
from bih_pymc.models.regression.families import FAMILIES
from bih_pymc.models.univariate.anova import Anova
from bih_pymc.models.univariate.dialects import require_own_outcome
from bih_pymc.models.univariate.family import regression_family
from bih_pymc.models.univariate.response import Errors, FamilyArguments
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.prior import Prior


def anova(
    formula: str,
    data: Frame,
    *,
    family: str = "gaussian",
    link: str | None = None,
    trials: str | int | None = None,
    exposure: str | None = None,
    event: str | None = None,
    censored: str | None = None,
    success: object = None,
    strata: str | None = None,
    entry: str | None = None,
    count: str | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    robust: bool | None = None,
    standardize: bool = False,
    equal_var: bool | None = None,
    errors: Errors = "normal",
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build a model with a mean for each group.

    Parameters
    ----------
    formula : str
        ``y ~ group`` gives ``mu[level]``, ``y ~ a * b`` gives ``mu[level1, level2]`` for every
        cell, and ``y ~ 1`` gives ``mu``. A numeric term is a covariate with a slope
        ``beta[name]``; ``mu`` is then the adjusted mean. ``C(x)`` makes numbers into groups.
        ``c(y1, y2) ~ group`` gives ``mu[level, outcome]``, with correlated errors.
    data : DataFrame
        One row a person. Rows with missing values are dropped, and the result says so.
    family : str
        ``"gaussian"``; for positive amounts ``"lognormal"`` or ``"gamma"``; for proportions ``"beta"``;
        for successes ``"bernoulli"``, ``"binomial"`` or ``"beta_binomial"``; for counts ``"poisson"`` or
        ``"negativebinomial"``, each also with ``"zero_inflated_"`` before it; for categories
        ``"cumulative"`` if they are ordered, or else ``"categorical"``; and for times to an event
        ``"cox"`` or ``"weibull"``. The parameters are then on the link scale.
    link : str, optional
        ``"probit"`` in place of the logit, for binary, binomial and ordered outcomes.
    trials, exposure : str, optional
        The column with the trials of a binomial, or with the exposure of a count. ``trials`` may be
        one number.
    event, censored : str, optional
        One of these for times: the column in which 1, True or yes marks an event, or the one in
        which it marks a censored time.
    success : optional
        The label that counts as the success or the event. It must be named unless the labels are 0
        and 1, False and True, or no and yes. In ``event``, of 1 and 2 the event is 2, as in R.
    strata : str, optional
        The column whose groups each have their own baseline hazard, in a Cox model.
    entry : str, optional
        The column with the time at which each row came under observation. With several rows for a person,
        it holds the start of each period, and the outcome holds its end.
    count : str, optional
        The column that says how many alike observations each row stands for.
    weights : str, optional
        The column with sampling weights, of any scale.
    cluster : str, optional
        The column whose groups of rows are not independent.
    robust : bool, optional
        By default the model's assumptions are checked, and the standard errors are adjusted as far as
        those fail. ``False`` keeps the model as stated, and ``True`` always adjusts.
    standardize : bool
        Turn each normal outcome into z-scores first.
    equal_var : bool, optional
        Whether all groups have one variance, or each its own ``sigma2[level]``. By default they
        have one, unless the data favour unequal variances by over 100 to 1, or a hypothesis
        compares them. With several outcomes, the same goes for their covariance.
    errors : {"normal", "t"}
        Student-t errors resist outliers. They add the degrees of freedom ``nu``, and ``sigma2`` is
        then the squared scale.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default ``priors.Encompassing()``.

    Returns
    -------
    pymc.Model
        With ``mu``, with ``beta`` if there are covariates, and with the family's further parameters,
        such as ``sigma2``.

    References
    ----------
    Klugkist, Laudy & Hoijtink (2005). Inequality constrained analysis of variance: a Bayesian
    approach. Psychological Methods, 10, 477-493.

    Examples
    --------
    >>> import pandas as pd
    >>> import bih_pymc as bih
    >>> data = pd.DataFrame({"y": [4.1, 5.3, 3.6, 5.0, 6.2, 6.6], "group": list("aaabbb")})
    >>> model = bih.anova("y ~ group", data)
    >>> round(bih.evaluate(model, "b > a").bayes_factor("H1", "Hu"), 2)
    1.93
    >>> trial = pd.DataFrame({"arm": ["drug", "placebo"], "cured": [31, 18], "n": [50, 50]})
    >>> model = bih.anova("cured ~ arm", trial, family="binomial", trials="n")
    >>> round(bih.evaluate(model, "drug > placebo", random_seed=1).bayes_factor("H1", "Hu"), 1)
    2.0
    """
    data = as_pandas(data)
    require_own_outcome(formula, family)
    arguments = FamilyArguments(
        family,
        link,
        trials,
        exposure,
        event,
        censored,
        success,
        strata,
        entry,
        Weighing(count, weights),
        cluster,
        robust,
        errors,
    )
    require_equal_var(equal_var)
    arguments.require_gaussian(equal_var)
    prior = Encompassing() if prior is None else prior
    if formulas := _several_outcomes(formula, arguments):
        outcomes = read_outcomes(formulas, data, as_is)
        return multivariate(formula, outcomes, prior, True, standardize, robust, equal_var)
    if standardize and family != "gaussian":
        raise ModelError("standardize= in anova is for family='gaussian'.")
    response = arguments.response(formula, data, as_is, standardize)
    if standardize:
        response.variables.notes.append("The outcome is in z-scores.")
    cells = group_design(formula, response.variables)
    # The categories' utilities have no level, so their cells are coded as a regression's.
    design = fixed_design(response.variables) if family == "categorical" else cells
    spec = response.spec(design, standardize=bool(standardize))
    if spec.is_linear:
        return Anova.of(spec, anova_fit(spec), equal_var, prior).model()
    return regression_family(spec, prior).model()


def regression(
    formula: str,
    data: Frame,
    standardize: bool = False,
    *,
    family: str = "gaussian",
    link: str | None = None,
    trials: str | int | None = None,
    exposure: str | None = None,
    event: str | None = None,
    censored: str | None = None,
    success: object = None,
    strata: str | None = None,
    entry: str | None = None,
    count: str | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    robust: bool | None = None,
    errors: Errors = "normal",
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build a linear, a generalised linear or a Cox regression.

    Parameters
    ----------
    formula : str
        As in R and Bambi. Each coefficient is a ``beta[term]`` with the meaning that least
        squares gives it: ``Intercept``, ``x``, ``x:z``, ``group[b]``. Factors also give
        the estimated marginal means ``mu[level1, level2]``, as `anova` names them.
        ``c(y1, y2) ~ x`` gives ``beta[term, outcome]``, with correlated errors.
    data : DataFrame
        One row a person. Rows with missing values are dropped, and the result says so.
    standardize : bool
        Turn the numeric predictors, and a normal outcome, into z-scores first, so that the slopes
        of different predictors can be compared.
    family, link, trials, exposure, event, censored, success, strata, entry : optional
        The distribution of the outcome, as in `anova`.
    errors : {"normal", "t"}
        Student-t errors resist outliers. They add the degrees of freedom ``nu``, and ``sigma2`` is
        then the squared scale.
    count, weights, cluster, robust : optional
        As in `anova`.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default ``priors.Encompassing()``.

    Returns
    -------
    pymc.Model
        With ``beta``, with ``mu`` if there are factors, and with the family's further parameters,
        such as ``sigma2``.

    References
    ----------
    Nelder & Wedderburn (1972). Generalized linear models. JRSS A, 135, 370-384.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> data = bih.load_dataset("blood_pressure_synthetic").query("outcome == 'dbp'")
    >>> model = bih.regression("stress ~ baseline", data)
    >>> round(bih.evaluate(model, "baseline > 0").bayes_factor("H1", "Hu"), 3)
    2.0
    """
    data = as_pandas(data)
    require_own_outcome(formula, family)
    arguments = FamilyArguments(
        family,
        link,
        trials,
        exposure,
        event,
        censored,
        success,
        strata,
        entry,
        Weighing(count, weights),
        cluster,
        robust,
        errors,
    )
    arguments.require_gaussian()
    prior = Encompassing() if prior is None else prior
    if formulas := _several_outcomes(formula, arguments):
        outcomes = read_outcomes(formulas, data, as_is)
        return multivariate(formula, outcomes, prior, False, standardize, robust)
    response = arguments.response(formula, data, as_is, standardize)
    if standardize:
        outcome = "outcome and the " if family == "gaussian" else ""
        response.variables.notes.append(f"The {outcome}numeric predictors are z-scores.")
    design = regression_design(formula, response.variables, standardize)
    spec = response.spec(design, standardize=bool(standardize))
    return regression_family(spec, prior).model()


def multilevel(
    formula: str,
    data: Frame,
    *,
    family: str = "gaussian",
    link: str | None = None,
    trials: str | int | None = None,
    exposure: str | None = None,
    event: str | None = None,
    censored: str | None = None,
    success: object = None,
    strata: str | None = None,
    entry: str | None = None,
    count: str | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    robust: bool | None = None,
    errors: Errors = "normal",
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build a linear or a generalised linear model with effects that vary between clusters.

    Parameters
    ----------
    formula : str
        As for `regression`, with brackets of correlated effects: ``(1 + x | school)``, crossed as in
        ``(1 | person) + (1 | item)``, or nested as in ``(1 | school/class)``.
    data : DataFrame
        One row an observation. Rows with missing values are dropped, and the result says so.
    family, link, trials, exposure, event, censored, success, strata, entry, errors : optional
        The distribution of the outcome, as in `anova`. In a Cox model, a random intercept is a frailty.
    count, weights, cluster, robust : optional
        As in `anova`.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default ``priors.Encompassing()``.

    Returns
    -------
    pymc.Model
        With the variables of `regression`, the SDs ``sd[school]`` and ``sd[x|school]``, the effects
        ``u`` and their covariance ``V``. With several groupings these are ``u_school`` and so on.

    References
    ----------
    Bates, Mächler, Bolker & Walker (2015). Fitting linear mixed-effects models using lme4. Journal
    of Statistical Software, 67, 1-48.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> data = bih.load_dataset("blood_pressure_synthetic").query("outcome == 'dbp'")
    >>> model = bih.multilevel("stress ~ baseline + (1 | group)", data)
    >>> round(bih.evaluate(model, "baseline > 0", random_seed=1).bayes_factor("H1", "Hu"), 2)
    2.0
    """
    data = as_pandas(data)
    require_own_outcome(formula, family)
    if single_formulas(formula):
        raise ModelError(
            "A multilevel model has one outcome. Stack the outcomes, or use regression()."
        )
    arguments = FamilyArguments(
        family,
        link,
        trials,
        exposure,
        event,
        censored,
        success,
        strata,
        entry,
        Weighing(count, weights),
        cluster,
        robust,
        errors,
    )
    arguments.require_gaussian()
    require_few_terms([formula], MOST_COEFFICIENTS)
    response = arguments.response(formula, data, as_is)
    design, groupings = cluster_design(
        formula, response.variables, FAMILIES[family].allows_single_rows
    )
    return regression_family(response.spec(design, groupings), prior).model()


def _several_outcomes(formula: str, arguments: FamilyArguments) -> list[str]:
    """Return a formula for each outcome if there are several, and refuse what the model cannot take."""
    formulas = single_formulas(formula)
    if formulas:
        arguments.require_one_outcome()
    return formulas
