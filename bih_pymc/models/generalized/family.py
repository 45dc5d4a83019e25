"""The family of generalised linear and mixed models."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bih_pymc.constrained.polytope import tied
from bih_pymc.data.clusters import Grouping
from bih_pymc.data.coding import RegressionDesign
from bih_pymc.data.design import cells_of, chunks
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.hypotheses.links import on_link_scale
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.hypotheses.standardized import without_divisors
from bih_pymc.models.base import RawScores, SummaryFamily
from bih_pymc.models.generalized.maximum import point_estimate
from bih_pymc.models.generalized.posterior import MixedDensity
from bih_pymc.models.generalized.prior import GENERALIZED_RULES, JointPrior
from bih_pymc.models.generalized.response import Response
from bih_pymc.models.generalized.rows import ModelRows
from bih_pymc.models.generalized.summary import SCORE_VARIANCE, GeneralizedSummary
from bih_pymc.models.linear.binary import on_binary_outcomes
from bih_pymc.models.linear.variables import add_marginal_means, coefficients, linear_predictor
from bih_pymc.models.naming import add_axes, free_name
from bih_pymc.models.regression.likelihoods import Cumulative, KnownVariances
from bih_pymc.models.regression.parameter_priors import Hyperparameters
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.models.regression.random_effects import RandomEffects, cov_factors_of
from bih_pymc.priors.layout import FirstFit
from bih_pymc.priors.prior import Prior
from bih_pymc.probability.cones.estimates import PointEstimate
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.probability.weighted import without_zeros

_CHUNK = 2**16
_AXES = {"sd": ["varying"], "V_partials": ["pair"], "gaps": ["category"]}


@dataclass(frozen=True)
class Generalized(SummaryFamily[GeneralizedSummary]):
    """Any likelihood around a linear predictor, which may have crossed and nested effects."""

    outcome: str
    """The outcome in words, such as `low = yes`."""
    compares_units: bool = False
    """Whether to point out a comparison of slopes in their predictors' units."""

    priors = GENERALIZED_RULES

    @property
    def description(self) -> str:
        """What is compared."""
        return f"{self.data.rows.likelihood.scale} {self.outcome}{self.data.predictor.terms}"

    @property
    def caveats(self) -> tuple[str, ...]:
        """A sentence on any overdispersion, or on a binary outcome that is taken as normal."""
        if self.data.rows.has_score_variance:
            return on_binary_outcomes({self.outcome: self.data.rows.likelihood.y})
        return self.data.caveats

    @property
    def given(self) -> Hashable:
        """The risk sets of a Cox model."""
        return self.data.rows.likelihood.given

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        """Write constraints on the response's scale as linear ones, where they say the same."""
        return on_link_scale(hypothesis)

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate:
        """Return the estimates of the coefficients."""
        return point_estimate(self.data, positions)

    @property
    def raw_scores(self) -> RawScores | None:
        """The outcome by the cells of the factors; None for censored times."""
        likelihood, predictor = self.data.rows.likelihood, self.data.predictor
        if not likelihood.has_level:
            return None
        taken = {each.name: each for block in self.data.rows.blocks for each in block.factors}
        factors = [taken[each.name] for each in predictor.factors]
        cells = cells_of(factors) if factors else np.zeros(len(likelihood.y), dtype=np.intp)
        scale = "" if likelihood.is_normal else f"{likelihood.scale} {self.outcome}"
        errors = np.sqrt(likelihood.variances) if isinstance(likelihood, KnownVariances) else None
        categories = likelihood.labels if isinstance(likelihood, Cumulative) else ()
        return RawScores(self.outcome, likelihood.shown, cells, scale, errors, categories)

    def notes(self, hypotheses: Sequence[Hypothesis]) -> list[str]:
        """Say how the rows were read, and whether a comparison depends on the predictors' units."""
        notes, design = super().notes(hypotheses), self.data.whole.design
        if self.compares_units and isinstance(design, RegressionDesign):
            skipped = 0 if self.data.rows.likelihood.has_level else 1
            notes += design.notes_on_units(hypotheses, skipped)
        names = self.parameters.names
        named = {names[k] for k in named_positions(hypotheses) if k < len(names)}
        for grouping in (each.grouping for each in self.data.rows.random_effects):
            if f"sd[{grouping.clusters.name}]" in named and np.triu(grouping.centring, 1).any():
                notes.append(
                    f"sd[{grouping.clusters.name}] is the SD of the intercepts "
                    "at the means of the predictors in their bracket."
                )
        return notes

    def draws(
        self, prior: JointPrior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array] | None:
        """Resample weighted points, and add the offsets behind any random effects."""
        density = prior.posterior(self.data)
        zeros, rest = without_zeros(without_divisors(hypothesis, self.parameters.positive), density)
        density = density.at_zero(zeros) if zeros else density
        if isinstance(density, MixedDensity):
            density.keeps_effects = True
        shape = sampler.chains, sampler.draws
        try:
            points = density.integrator(sampler.rng).draws(rest, sampler.rng, shape[0] * shape[1])
        except UnsuitedError:
            return None
        values = tied(density.values(points), rest)
        values[:, sorted(zeros)] = 0.0
        arrays = self.parameters.split(values)
        if random_effects := self.data.rows.random_effects:
            effects, spans = points[:, len(density.mode) :], self.data.rows.effects.matrix.spans
            for each, span, root in zip(
                random_effects, spans, density.at(points).cov_factors, strict=True
            ):
                centred = effects[:, span].reshape(len(points), *each.shape)
                arrays[f"u_offset{each.suffix}"] = centred @ np.linalg.inv(root).mT
        return {name: x.reshape(*shape, *x.shape[1:]) for name, x in arrays.items()}

    def log_likelihood(self, prior: Prior, chains: Chains) -> list[Array]:
        """Return each row's log likelihood for each draw, given its effects; in a Cox model, each event's."""
        rows, posterior = self.data.rows, chains.idata["posterior"]

        def stored(*names: str) -> Array:
            parts = [posterior[name].to_numpy().reshape(chains.size, -1) for name in names]
            return np.hstack([np.empty((chains.size, 0)), *parts])

        likelihood, matrix = rows.likelihood, rows.matrix(np.arange(len(rows.likelihood.y)))
        beta = stored(*(variable.name for variable in self.data.predictor.variables))
        aux_params = stored(
            *(other.variable.name for other in likelihood.aux_priors(Hyperparameters(1, 1, 1, 1)))
        ).clip(1e-100)
        effects = [
            stored(f"u{each.suffix}").reshape(-1, *each.shape) for each in rows.random_effects
        ]
        logs = []
        for some in chunks(chains.size, _CHUNK // matrix.shape[1]):
            eta = beta[some] @ matrix
            for each, u in zip(rows.random_effects, effects, strict=True):
                eta += each.by_row(u[some])
            with np.errstate(over="ignore"):
                logs.append(
                    likelihood.logp(eta, aux_params[some])
                    + likelihood.log_normalizer(aux_params[some])
                )
        return [np.concatenate(logs)]

    def build(self, prior: JointPrior) -> pm.Model:
        """Return the PyMC model."""
        rows, predictor = self.data.rows, self.data.predictor
        with pm.Model(model=None) as model:
            spreads = {}
            for other in prior.other_priors:
                dims = add_axes(model, _AXES.get(other.variable.name, []), other.variable.axes)
                spreads[other.variable.name] = other.add(dims or None)
            variances = list(spreads.values())
            sds, partials = (_elements(spreads.pop(name, None)) for name in ("sd", "V_partials"))
            aux_params, roots = (
                list(spreads.values()),
                cov_factors_of(rows.random_effects, sds, partials, pt),
            )
            pairs = list(zip(rows.random_effects, roots, strict=True))
            if rows.has_score_variance:
                total = aux_params[0] + sum(each.variance(root, pt) for each, root in pairs)
                variances.append(pm.Deterministic(SCORE_VARIANCE.name, total))
            parts, start = [], 0
            for variable, names in zip(predictor.variables, predictor.dims, strict=True):
                dims = add_axes(model, names, variable.axes)
                parts.append(coefficients(variable, prior, dims, start, variances).flatten())
                start += math.prod(variable.shape)
            level = [] if rows.likelihood.has_level else [pt.zeros(1)]
            eta = linear_predictor(rows.blocks, pt.concatenate([*level, *parts]))
            eta += sum(each.add(root) for each, root in pairs)
            name = free_name(
                model, predictor.design.outcome.name, ("alpha", "cutpoints", "cutpoint")
            )
            rows.likelihood.observe(name, eta, aux_params)
            add_marginal_means(predictor.means, predictor.factors, parts[0])
        return model


def generalized(
    response: Response,
    predictor: Predictor,
    prior: Prior,
    groupings: Sequence[Grouping] = (),
    first_fit: FirstFit | None = None,
) -> Generalized:
    """Join an outcome, its coefficients and any groupings of random effects."""
    suffixes = [f"_{each.clusters.name}".replace(":", "_").replace("/", "_") for each in groupings]
    suffixes = suffixes if len(groupings) > 1 else [""] * len(groupings)
    random_effects = [
        RandomEffects.of(*pair, response.rows) for pair in zip(groupings, suffixes, strict=True)
    ]
    blocks, sample = predictor.design.blocks, response.sample
    if len(response.rows) < len(predictor.design.outcome.values):
        blocks = [block.taking(response.rows) for block in blocks]
    if groupings:
        sample += f" in {' and '.join(f'{len(each.clusters):,}' for each in groupings)} clusters"
    rows = ModelRows(response.likelihood, blocks, random_effects)
    summary = GeneralizedSummary(rows, predictor, sample, predictor.design.notes, first_fit)
    return Generalized(prior, summary, response.outcome)


def _elements(vector: TensorVariable) -> Iterator[TensorVariable]:
    """Yield the elements of a vector, for as long as they are asked for."""
    return (vector[k] for k in count())
