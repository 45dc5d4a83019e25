"""Every solver uses the prior and the log density of `result.model`, the model that it stands for.

The PyMC model is the reference throughout. It gives forward draws of the prior, and the log density
of its free variables. A solver is met as `evaluate` meets it, as a prior, a posterior and perhaps a
marginal likelihood, and as `sample` meets it, as draws. The data are few, so that the prior matters.
"""

import importlib
import inspect
import math
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import bih_pymc as bih
from bih_pymc.graphs.batches import Batched
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.graphs.prior import GraphPrior, prior_potentials
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Parameters, Region, Variable, number, parameter, unconstrained
from bih_pymc.hypotheses.hypothesis import naming
from bih_pymc.models.base import Family, Solver, stamp_of
from bih_pymc.priors.prior import Prior
from bih_pymc.probability.draws import effective_size
from bih_pymc.probability.estimate import Effort
from tests import examples
from tests.outcomes import KINDS

ERRORS = 5.0
"""In standard errors: of some thousands of comparisons, none should exceed this by chance."""
DRAWS, CHAINS = 4_000, 4


@dataclass(frozen=True)
class Case:
    """A model, and a call that leads to one of its solvers."""

    build: Callable
    hypothesis: str
    variables: str
    """The variables that the solver's prior and posterior can draw."""
    has_densities: bool = False
    """Whether its posterior gives the joint density of those, which are all free variables."""
    is_quick: bool = False
    is_on_contrasts: bool = False
    """Whether the solver has its prior for differences alone, and so gives masses but no draws."""
    log_factor: float | None = 0.0
    """The log of the solver's marginal likelihood over the model's; None if it is of another model."""
    relabel: Callable | None = None
    """Gives draws one labelling, in a model whose labels can switch."""


def assert_mean_zero(terms, what, size=None):
    """Check the mean of each column, by chain, draw and column, against its standard error."""
    for k, column in enumerate(np.moveaxis(terms, -1, 0)):
        error = column.std() / min(effective_size(column), size or np.inf) ** 0.5
        assert abs(column.mean()) <= ERRORS * error + 1e-9, f"{what}, in column {k}"


def distinct(draws):
    """Return what some resampled rows are worth: 1 / sum(share**2), by their multiplicities."""
    counts = np.unique(draws.reshape(-1, draws.shape[-1]), axis=0, return_counts=True)[1]
    return counts.sum() ** 2 / (counts @ counts)


def assert_same_distribution(one, other, what):
    """Compare two samples, by chain, draw and parameter, in location, spread and dependence.

    The moments are those of bounded transforms, since many priors have no variance.
    """
    pooled = np.concatenate([x.reshape(-1, x.shape[-1]) for x in (one, other)])
    low, middle, high = np.quantile(pooled, [0.16, 0.5, 0.84], axis=0)
    first, second = np.triu_indices(len(middle))
    means, variances = [], []
    for sample in (one, other):
        z = np.tanh((sample - middle) / (high - low + 1e-9))
        moments = np.dstack([z, z[..., first] * z[..., second]])
        size = min(distinct(sample), *map(effective_size, np.moveaxis(z, -1, 0)))
        means.append(moments.mean(axis=(0, 1)))
        variances.append(moments.var(axis=(0, 1)) / size)
    scores = np.abs(means[0] - means[1]) / np.sqrt(sum(variances) + 1e-12)
    assert scores.max() <= ERRORS, f"{what}, in moment {scores.argmax()}"


class Solved:
    """A case after `evaluate`: what its solver gave, beside `result.model`."""

    def __init__(self, case):
        self.case, self.rng = case, np.random.default_rng(1)
        self.result = bih.evaluate(case.build(), case.hypothesis, precision=0.1, random_seed=1)
        self.model, self.update = self.result.model, self.result.diagnosis.update
        parameters = self.result.diagnosis.source.parameters
        self.view = View.of(self.model, list(parameters.variables.values()))
        self.places = parameters.split(np.arange(len(parameters.names)))
        self.positions = []
        for name in case.variables.split():
            places = self.places[name]
            if parameters.variables[name].is_correlation:
                places = places[..., *np.tril_indices(places.shape[-1], -1)]
            self.positions += places.ravel().tolist()
        self.everything = naming(unconstrained(), self.positions)
        self._log_density = Batched(self.model.value_vars, [self.model.logp()])

    def draws_of(self, distribution):
        values = distribution.draw(self.everything, self.rng, DRAWS)
        return self._labelled(np.column_stack([values[k] for k in self.positions])[None])

    def _labelled(self, draws):
        return self.case.relabel(draws) if self.case.relabel else draws

    @cached_property
    def prior_draws(self):
        """Forward draws of the model."""
        potentials, sampler = prior_potentials(self.view, None), Sampler.of(self.rng, False, None)
        return self.draws_of(GraphPrior(self.view, [self.everything], potentials, sampler))

    @cached_property
    def posterior_draws(self):
        """Draws of the sampler, which `check_sampler` sets against the model."""
        return self._labelled(np.dstack(list(self.chains.values(self.positions).values())))

    @cached_property
    def chains(self):
        options = {"draws": DRAWS // CHAINS, "chains": CHAINS, "random_seed": 2}
        idata = bih.sample(self.model, prior=self.result.prior, progressbar=False, **options)
        return Chains.of_posterior(self.view, idata)

    @cached_property
    def _values(self):
        return self.view.sampler_values(self.chains.draws, DRAWS)

    @cached_property
    def points(self):
        """The sampler's draws of all free variables, under PyMC's transforms, one in each row."""
        return np.hstack([x.reshape(DRAWS, -1) for x in self._values.values()])

    def log_density(self, points):
        """Return the model's log density at some such rows, with the Jacobian."""
        ends = np.cumsum([x[0].size for x in self._values.values()])
        blocks = zip(self._values.items(), np.hsplit(points, ends[:-1]), strict=True)
        values = {v: block.reshape(-1, *x.shape[1:]) for (v, x), block in blocks}
        return self._log_density(values, len(points))[0]

    def check_prior(self):
        """The solver's prior is that of the model's forward draws."""
        if not self.case.is_on_contrasts:
            drawn = self.draws_of(self.update.prior)
            assert_same_distribution(drawn, self.prior_draws, "the priors differ")

    def check_sampler(self):
        """Under the model's density p, E[grad log p] = 0 and E[x * grad log p] = -1 (Stein's identities)."""
        points, sds = self.points, self.points.std(axis=0)
        here, step = self.log_density(points), 1e-6
        scores = np.column_stack(
            [(self.log_density(points + move) - here) / step for move in step * np.diag(sds)]
        )
        z = (points - points.mean(axis=0)) / sds
        terms = np.hstack([scores, z * scores + 1]).reshape(CHAINS, DRAWS // CHAINS, -1)
        assert_mean_zero(terms, "the draws follow another density", distinct(points))

    def check_posterior(self):
        """The solver's posterior is that of those draws, which follow the model's density."""
        drawn = self.draws_of(self.update.posterior)
        assert_same_distribution(drawn, self.posterior_draws, "the posteriors differ")

    def check_masses(self):
        """The mass beyond a random threshold is the share of the model's draws there."""
        if self.case.relabel:
            return  # A hypothesis holds under any labelling, which the draws do not show.
        sides = (self.update.prior, self.prior_draws), (self.update.posterior, self.posterior_draws)
        for side, sample in sides:
            draws, beyond = sample[..., 0], parameter(self.positions[0])
            if self.case.is_on_contrasts:
                draws, beyond = draws - sample[..., 1], beyond - parameter(self.positions[1])
            threshold = np.quantile(draws, self.rng.uniform(0.65, 0.85))
            if not self.update.is_ratio:
                threshold = 0.0  # Such a prior takes no constants.
            beyond -= number(threshold)
            hypothesis = replace(unconstrained(), regions=(Region((beyond,)),))
            mass = side.mass(hypothesis, Effort(0.05, self.rng)).inside
            share, size = np.mean(draws > threshold), distinct(draws[..., None])
            size = min(size, effective_size(draws))
            error = math.hypot(mass.mcse, math.sqrt((1 - share) / share / size))
            assert abs(mass.log_value - math.log(share)) <= ERRORS * error, "the masses differ"

    def check_evidence(self):
        """The marginal likelihood is the integral of the model's density, by a geometric bridge."""
        if self.update.evidence is None or self.case.log_factor is None:
            return
        fitted, drawn = np.split(self.points, 2)
        normal = stats.multivariate_normal(fitted.mean(axis=0), np.cov(fitted.T))
        proposed = normal.rvs(DRAWS, self.rng).reshape(DRAWS, -1)
        above, below = ((self.log_density(x) - normal.logpdf(x)) / 2 for x in (proposed, drawn))
        log_means, variance = [], 0.0
        for logs, most in ((above, DRAWS), (-below, distinct(drawn))):
            log_means.append(special.logsumexp(logs) - math.log(len(logs)))
            ratios = np.exp(logs - log_means[-1])
            variance += ratios.var() / min(effective_size(ratios[None]), most)
        evidence = self.update.evidence(Effort(0.02, self.rng))
        gap = evidence.log_value - (log_means[0] - log_means[1] + self.case.log_factor)
        error = math.sqrt(variance + evidence.mcse**2)
        assert abs(gap) <= ERRORS * error, "the marginal likelihoods differ"

    def check_densities(self):
        """At random points the prior density is the model's, and so is posterior times evidence."""
        if not self.case.has_densities:
            return
        model, effort = self.model, Effort(0.02, self.rng)
        logps = [model.logp(model.free_RVs, jacobian=False), model.logp(jacobian=False)]
        of_prior, of_joint = Batched(model.value_vars, logps).few(self._values, 3)
        evidence, of_joint = self.update.evidence(effort), of_joint + self.case.log_factor
        for k in range(3):
            ties = [
                parameter(int(position)) - number(value)
                for variable, values in self.chains.draws.items()
                for position, value in zip(
                    self.places[variable.name].flat, values[k].flat, strict=True
                )
            ]
            point = replace(unconstrained(), equalities=tuple(ties))
            prior = self.update.prior.mass(point, effort).inside
            joint = self.update.posterior.mass(point, effort).inside * evidence
            for found, expected in ((prior, of_prior[k]), (joint, of_joint[k])):
                slack = 1e-6 + ERRORS * found.mcse
                assert abs(found.log_value - expected) <= slack, "the densities differ"


CHECKS = [getattr(Solved, name) for name in vars(Solved) if name.startswith("check_")]

SCORES = examples.scores(sizes=(5, 7, 6)).assign(w=lambda d: d.y / 2 + np.cos(d.index * 2.0))
GAPS = SCORES.assign(w=SCORES.w.mask(SCORES.index % 5 == 1))
STATS = SCORES.groupby("g").y.describe()
CLUSTERS = examples.clustered(clusters=7).assign(item=lambda d: d.index % 5)
STUDIES = pd.DataFrame(
    {"y": [0.1, 0.7, -0.3, 0.5, 1.2, 0.3], "se": [0.2, 0.3, 0.25, 0.4, 0.35, 0.15], "x": range(6)}
)
TABLE = pd.DataFrame({"g": list("aabbcc"), "answer": ["no", "yes"] * 3, "n": [6, 2, 4, 5, 1, 7]})
ANSWERS = examples.answers([[0.2, 0.3, 0.1, 0.2], [0.9, 0.7, 0.8, 0.9]], [1, 1], 40)
PRIORS = bih.priors

anova = partial(partial, bih.anova, data=SCORES)
regression = partial(partial, bih.regression, data=SCORES)
multilevel = partial(partial, bih.multilevel, data=CLUSTERS)
from_stats = partial(partial, bih.anova_from_stats, STATS)
repeated = partial(partial, bih.repeated_measures, measures=["y", "w"], between="h")
table = partial(partial, bih.contingency_table, TABLE, ["g", "answer"], "n")
correlations = partial(partial, bih.correlations, SCORES)


def generalized(name, variables="beta", **options):
    kind = KINDS[name]
    data = kind.frame([0, 0.6], 12)
    return Case(partial(kind.regression, data), "x > 0", variables, **options)


def binary_clusters():
    data = CLUSTERS.assign(y=1 * (CLUSTERS.y > CLUSTERS.y.median()))
    return bih.multilevel("y ~ x + (1 | site)", data, family="bernoulli")


def erratic_clusters(formula):
    y = CLUSTERS.y + 8 * np.resize([1, -1, 0.5], len(CLUSTERS)) * (
        CLUSTERS.site == CLUSTERS.site.iloc[0]
    )
    return bih.multilevel(formula, CLUSTERS.assign(y=y))


class OnlyBuilt(Family):
    """A family without a solver of its own."""

    parameters = Parameters([Variable("mu"), Variable("sd", bounds=(0.0, np.inf))])

    def build(self, prior):
        with pm.Model(model=None) as model:
            mu, sd = pm.Normal("mu", 0, 1), pm.HalfNormal("sd", 1)
            pm.Normal("y", mu, sd, observed=STUDIES.y)
        return model


def of_raw_scores(is_pooled):
    """Return the log density of the scores, less that of their means and sums of squares."""
    dfs, squares = STATS["count"] - 1, (STATS["count"] - 1) * STATS["std"] ** 2
    if is_pooled:
        dfs, squares = dfs.sum(), squares.sum()
    spheres = dfs / 2 * np.log(np.pi) + (dfs / 2 - 1) * np.log(squares) - special.gammaln(dfs / 2)
    return -np.sum(spheres) - np.log(STATS["count"]).sum() / 2


def by_first_rate(draws):
    """Sort two classes, of four rates and a weight each. The sampler keeps to one of the two modes."""
    return np.where(
        draws[..., :1] < draws[..., 4:5], draws, draws[..., [4, 5, 6, 7, 0, 1, 2, 3, 9, 8]]
    )


LINEAR, SLOPES = "mu sigma2", "mu beta sigma2"
CASES = {
    "one sample": Case(anova("y ~ 1"), "mu > 11", LINEAR, True),
    "anova": Case(anova("y ~ g"), "a = b < c", LINEAR, True, is_quick=True),
    "ancova": Case(anova("y ~ g * h + x"), "mu[a, u] < mu[b, u]", SLOPES, True),
    "standardised": Case(anova("y ~ g"), "(b - a) / sqrt(sigma2) = 0.5", LINEAR, True),
    "known variance": Case(
        anova("y ~ g", prior=PRIORS.Encompassing(sigma2=2)), "a < b", "mu", True
    ),
    "unequal variances": Case(anova("y ~ g", equal_var=False), "a < b", LINEAR, True),
    "unequal, ancova": Case(anova("y ~ g + x", equal_var=False), "a = b", SLOPES, True),
    "compared variances": Case(anova("y ~ g"), "sigma2[a] < sigma2[b]", LINEAR, True),
    "t errors": Case(anova("y ~ g", errors="t"), "a < b", LINEAR),
    "t errors, unequal": Case(anova("y ~ g", errors="t", equal_var=False), "a < b", LINEAR),
    "conjugate": Case(
        anova("y ~ g", prior=PRIORS.Conjugate(0.3, alpha0=2)), "a < b", "mu", is_on_contrasts=True
    ),
    "hierarchical": Case(
        anova("y ~ g", prior=PRIORS.Hierarchical()), "a < b", "mu", is_on_contrasts=True
    ),
    "summaries": Case(from_stats(), "a = b", LINEAR, True, log_factor=of_raw_scores(True)),
    "summaries, unequal": Case(
        from_stats(equal_var=False), "a < b", LINEAR, True, log_factor=of_raw_scores(False)
    ),
    "regression": Case(regression("y ~ g + x + z"), "x > z", "beta sigma2", True, is_quick=True),
    "regression, t errors": Case(regression("y ~ x", errors="t"), "x > 0", "beta sigma2"),
    "logit": generalized("logit", is_quick=True),
    "probit": generalized("probit"),
    "binomial": generalized("binomial"),
    "poisson": generalized("poisson"),
    "negative binomial": generalized("negative binomial"),
    "ordered logit": generalized("ordered logit"),
    "ordered probit": generalized("ordered probit"),
    "cox": generalized("cox"),
    "random intercepts": Case(multilevel("y ~ x + (1 | site)"), "x > 0", "beta"),
    "random intercepts, sd": Case(multilevel("y ~ x + (1 | site)"), "sd[site] > 1", "beta sd"),
    "random slopes": Case(multilevel("y ~ x + (1 + x | site)"), "x > 0", "beta"),
    "random slopes, sd": Case(multilevel("y ~ x + (1 + x | site)"), "sd[site] > 1", "beta sd"),
    "crossed effects": Case(multilevel("y ~ x + (1 | site) + (1 | item)"), "x > 0", "beta sd"),
    "erratic clusters": Case(
        partial(erratic_clusters, "y ~ x + (1 | site)"), "sd[site] > 1", "beta sd"
    ),
    "erratic clusters, crossed": Case(
        partial(erratic_clusters, "y ~ x + (1 | site) + (1 | item)"), "sd[site] > 1", "beta sd"
    ),
    "binary clusters": Case(binary_clusters, "x > 0", "beta sd"),
    "meta-analysis": Case(partial(bih.meta_analysis, STUDIES, "y", "se"), "mu > 0", "mu tau"),
    "meta-regression": Case(
        partial(bih.meta_analysis, STUDIES, "y", "se", "x"), "x > 0", "beta tau"
    ),
    "repeated measures": Case(repeated(SCORES), "mu[u, y] < mu[v, y]", "mu"),
    "missing measures": Case(repeated(GAPS), "mu[u, w] < mu[v, w]", "mu"),
    "unequal covariances": Case(repeated(SCORES, equal_var=False), "mu[u, y] < mu[v, y]", "mu"),
    "several outcomes": Case(regression("c(y, w) ~ x"), "beta[x, y] > beta[x, w]", "beta"),
    "paths": Case(
        partial(bih.path_model, ["y ~ x", "w ~ y + x"], SCORES), "beta[x, y] > 0", "paths sigma2"
    ),
    "only a graph": Case(OnlyBuilt(Prior()).model, "mu > sd", "mu sd"),
    "table": Case(table(), "p[a, yes] < p[b, yes]", "p", is_quick=True),
    "table by rows": Case(table("g"), "p[a, yes] = p[b, yes]", "p"),
    "table, Dirichlet": Case(table(prior=PRIORS.Dirichlet(2)), "p[a, yes] < p[b, yes]", "p"),
    # The default prior depends on the hypotheses, so the marginal likelihood is taken under LKJ(1).
    "correlations": Case(
        correlations(["y", "w", "x"]), "r[y, w] > r[y, x] > r[w, x]", "r", log_factor=None
    ),
    "correlations, LKJ": Case(
        correlations(["y", "w"], "h", prior=PRIORS.LKJ(2)), "r[u, y, w] > r[v, y, w]", "r"
    ),
    "latent classes": Case(
        partial(bih.latent_class, ANSWERS, 2),
        "p[1, :] < p[2, :]",
        "p w",
        log_factor=math.log(2),
        relabel=by_first_rate,
    ),
}


@cache
def solved_case(name):
    return Solved(CASES[name])


def marked(name):
    return name if CASES[name].is_quick else pytest.param(name, marks=pytest.mark.slow)


@pytest.mark.parametrize("name", [*map(marked, CASES)])
def test_a_solver_conforms_to_its_model(name):
    for check in CHECKS:
        check(solved_case(name))


def used_solvers(result):
    return {
        name for name, objection in result.diagnosis.update.solvers.items() if objection is None
    }


def subclasses(kind):
    return {each for child in kind.__subclasses__() for each in (child, *subclasses(child))}


def concrete_subclasses(kind):
    """Return the package's own, after importing all its modules."""
    for module in pkgutil.walk_packages(bih.__path__, "bih_pymc."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    own = (each for each in subclasses(kind) if each.__module__.startswith("bih_pymc."))
    # Estimates from other software have no PyMC model to conform to.
    return {
        each
        for each in own
        if not inspect.isabstract(each) and ".estimates." not in each.__module__
    }


@pytest.mark.slow
def test_some_case_reaches_every_solver_and_every_family():
    results = [solved_case(name).result for name in CASES]
    solvers = {kind.name for kind in concrete_subclasses(Solver)}
    assert not solvers.difference(*map(used_solvers, results)), "Add a case for these solvers."
    families = {type(stamp_of(result.model).family) for result in results}
    assert not concrete_subclasses(Family) - families, "Add a case for these families."


@pytest.mark.parametrize(
    "prior", ["Fractional", "ZellnerSiow", "Intrinsic", "TestStatistic", "ExpectedPosterior"]
)
def test_a_prior_that_no_model_can_hold_claims_none(prior):
    result = bih.evaluate(bih.anova("y ~ g", SCORES), "a < b", prior=getattr(PRIORS, prior)())
    assert result.model is None


def with_another_model(change):
    """Return an ANOVA whose PyMC model has a changed prior, of which its solver knows nothing."""
    family = stamp_of(bih.anova("y ~ g", SCORES)).family

    @dataclass(frozen=True)
    class Inconsistent(type(family)):
        def build(self, prior):
            return super().build(change(prior))

    return Inconsistent(
        **{field.name: getattr(family, field.name) for field in fields(family)}
    ).model()


@pytest.mark.parametrize(
    ("change", "caught"),
    [
        (lambda prior: prior.widened(1.02), ["densities"]),
        (lambda prior: prior.widened(1.5), ["prior", "masses", "evidence", "densities"]),
        (lambda prior: prior.widened(0.1), ["prior", "sampler", "masses", "evidence", "densities"]),
        (
            lambda prior: replace(prior, others=(replace(prior.others[0], df=12.0),)),
            ["prior", "sampler", "evidence", "densities"],
        ),
    ],
)
def test_a_family_whose_two_priors_differ_is_caught(change, caught):
    solved = Solved(replace(CASES["anova"], build=partial(with_another_model, change)))
    for name in caught:
        with pytest.raises(AssertionError, match=r"differ|another density"):
            getattr(solved, f"check_{name}")()
