"""The generalised order-restricted information criterion, and its approximation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from bih_pymc.errors import HypothesisError, ModelError, joined, listing
from bih_pymc.evaluation.penalties import Cone, cones
from bih_pymc.evaluation.scrutiny import Scrutineer
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses import (
    UNCONSTRAINED,
    Array,
    Expression,
    Hypotheses,
    Hypothesis,
    Parameters,
    matrix_form,
)
from bih_pymc.hypotheses.links import in_logarithms
from bih_pymc.hypotheses.several import meaning
from bih_pymc.priors.prior import require_positive
from bih_pymc.probability.cones.estimates import LikelihoodSurface, PointEstimate
from bih_pymc.probability.cones.levels import level_probabilities
from bih_pymc.probability.cones.projection import Slacks, maximised
from bih_pymc.probability.constants import RANK_TOLERANCE
from bih_pymc.probability.estimate import Effort
from bih_pymc.results.checks import adjustments, unmended
from bih_pymc.results.criteria import Goric, Score
from bih_pymc.results.nesting import implications
from bih_pymc.results.scrutiny import Scrutiny
from bih_pymc.sources.base import AnyModel, read_all
from bih_pymc.sources.dispatch import source_of

type Kind = Literal["gorica", "goric", "goricac", "goricc"]

_KINDS = "gorica", "goric", "goricac", "goricc"
_ENOUGH_IMPUTATIONS = 0.2
"""A larger error of a score moves a ratio of weights by over a tenth."""
_DRAWS = 4_000
"""They give the share that a range holds to 0.01."""


def goric(
    model: AnyModel,
    hypotheses: Hypotheses,
    kind: Kind = "gorica",
    *,
    idata: xr.DataTree | None = None,
    delta: float | None = None,
    define: Mapping[str, str] | None = None,
    precision: float = 0.002,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    sample_kwargs: Mapping[str, object] | None = None,
) -> Goric:
    """Compare linear hypotheses by an AIC whose penalty counts what their inequalities leave free.

    Parameters
    ----------
    model
        As in `evaluate`. A model without estimates of its own gives its posterior mean and covariance.
    hypotheses : str, list or dict
        As in `evaluate`, but linear and without ``or``.
    kind : {"gorica", "goric", "goricac", "goricc"}
        The GORICA takes the estimates as normal. The GORIC has the model's own likelihood, for
        linear and generalised linear models. A last ``c`` adds the correction for small samples.
    precision : float
        The wanted standard error of a penalty that has to be simulated.
    idata, delta, define, random_seed, progressbar, sample_kwargs : optional
        As in `evaluate`.

    Returns
    -------
    Goric

    References
    ----------
    Kuiper, Hoijtink & Silvapulle (2011). An Akaike-type information criterion for model selection
    under inequality constraints. Biometrika, 98, 495-501.

    Altinisik, Van Lissa, Hoijtink, Oldehinkel & Kuiper (2021). Evaluation of inequality constrained
    hypotheses using a generalization of the AIC. Psychological Methods, 26, 599-621.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> bih.goric(model, "con > amn > pat > sim").table["penalty"].round(2).to_dict()
    {'H1': 2.06, 'Hu': 4.0, 'Hc': 3.88}
    """
    if kind not in _KINDS:
        raise ModelError(f"kind must be one of {listing(_KINDS)}, but it is {kind!r}.")
    require_positive("precision", precision)
    rng = np.random.default_rng(random_seed)
    source, read = read_all(source_of(model, idata=idata), hypotheses, delta, define)
    for each in read:
        if source.parameters.has_any_by_cluster(each.parameters):
            raise HypothesisError(
                f"{each.name} names the effects of single clusters. Those are shrunk towards each other, "
                "so a penalty that counts them as free would favour the hypothesis. evaluate() takes it."
            )
        if each.nonlinear or len(each.regions) > 1:
            fault = "is not linear" if each.nonlinear else "has alternatives"
            raise HypothesisError(
                f"{each.name} {fault}, so it has no order-restricted penalty. evaluate() takes it."
            )
    point = source.point_estimate(read, Sampler.of(rng, progressbar, sample_kwargs))
    criterion = _Criterion.of(kind, point)
    scored = {each.name: criterion.scored(each, Effort(precision, rng)) for each in read}
    names = source.parameters.names
    estimates = {name: each.estimates for name, each in scored.items()}
    table = pd.DataFrame(estimates | {UNCONSTRAINED: point.estimates}, list(point.positions))
    is_logged = table.index.isin(point.logged)
    table[is_logged] = np.exp(table[is_logged])
    described = source.describe(read)
    caveats = (*described.caveats, *unmended(described.checks))
    notes = [*caveats, *filter(None, [adjustments(described.checks)])]
    notes += [*(note for each in read for note in each.notes)]
    notes += [*described.notes, *_notes(scored, point, described.imputations)]
    return Goric(
        kind,
        {each.name: each.text for each in read},
        {name: each.score for name, each in scored.items()}
        | {UNCONSTRAINED: criterion.unconstrained},
        {name: each.complement for name, each in scored.items() if each.complement},
        {each.name: meaning(each, names) for each in read},
        (f"Data: {'; '.join(filter(None, [described.sample, described.design]))}.",),
        tuple(dict.fromkeys(notes)),
        table.rename(names.__getitem__),
        scrutiny=_scrutiny(read, source.parameters, delta, define, point),
        caveats=caveats,
        assumptions=described.checks,
    )


def _scrutiny(
    hypotheses: Sequence[Hypothesis],
    parameters: Parameters,
    delta: float | None,
    define: Mapping[str, str] | None,
    point: PointEstimate,
) -> dict[str, Scrutiny]:
    """Scrutinise each hypothesis, with the estimates' normal distribution in place of a posterior."""
    noise = np.random.default_rng(0).standard_normal((point.cov_factor.shape[1], _DRAWS))
    draws = dict(
        zip(point.positions, point.estimates[:, None] + point.cov_factor @ noise, strict=True)
    )
    draws |= {position: np.exp(draws[position]) for position in point.logged}
    named = {each.name: each for each in hypotheses}
    call = Scrutineer(named, parameters, delta, define, lambda *_: draws)
    found = {}
    for name, implied in implications(hypotheses).items():
        probability = 0.0 if named[name].has_equality else float(named[name].holds(draws).mean())
        found[name] = replace(call.scrutiny(name, probability), implies=implied)
    return found


class _Scored(NamedTuple):
    """A hypothesis's criterion, that of its complement, and its restricted estimates."""

    score: Score
    complement: Score | None
    estimates: Array
    has_range: bool


def _notes(scored: Mapping[str, _Scored], point: PointEstimate, imputations: int) -> Iterator[str]:
    """Say what the reader should know of the penalties and the estimates."""
    if ranges := [name for name, each in scored.items() if each.has_range]:
        yield (
            f"The penalty of {joined(ranges)} counts a range as an equality up to a width of 4 standard "
            "errors, and as its nearer bound from about 7."
        )
    scores = (x for each in scored.values() for x in (each.score, each.complement) if x)
    if imputations and max(score.mcse for score in scores) > _ENOUGH_IMPUTATIONS:
        yield "The variation between the imputations causes that error. More would lower it."
    if point.scatter is not None and not imputations:
        yield "The estimates are the posterior mean and covariance, so the prior plays a part."


@dataclass(frozen=True)
class _Criterion:
    """One of the four criteria, for one set of estimates."""

    point: PointEstimate
    likelihood: LikelihoodSurface | None
    """None for the normal approximation."""
    penalties: Array
    """For each number of dimensions that are lost."""

    @classmethod
    def of(cls, kind: Kind, point: PointEstimate) -> "_Criterion":
        """Check that the estimates serve a criterion, and give them a factor of full rank."""
        likelihood = point.likelihood if kind in ("goric", "goricc") else None
        if kind in ("goric", "goricc") and likelihood is None:
            raise ModelError(
                f"kind={kind!r} needs the likelihood of one data set, as linear, binary, count, "
                "ordered and Cox models have without random effects or a robust covariance. "
                f"Use kind={kind.replace('goric', 'gorica')!r}."
            )
        spreads = np.linalg.norm(point.cov_factor, axis=1, keepdims=True)
        axes, lengths, _ = np.linalg.svd(
            point.cov_factor / spreads.clip(1e-300), full_matrices=False
        )
        # Shares that add up to one vary in fewer directions than they have parameters.
        root = spreads * (axes * lengths)[:, lengths > RANK_TOLERANCE]
        free = np.arange(root.shape[1], -1, -1.0) + (likelihood.nuisance if likelihood else 1)
        if kind in ("goricc", "goricac"):
            if point.cases is None or point.cases <= free[0] + 1:
                raise ModelError(
                    f"kind={kind!r} needs a known sample size above {free[0] + 1:.0f}, the number of "
                    f"parameters plus 2. Use kind={kind[:-1]!r}."
                )
            free *= point.cases / (point.cases - free - 1)
        return cls(replace(point, cov_factor=root), likelihood, free - (likelihood is None))

    @property
    def unconstrained(self) -> Score:
        """The criterion of Hu."""
        none = self._rows([])
        return Score(maximised(self.point, self.likelihood, none, none)[1], self.penalties[0])

    def _rows(self, expressions: Sequence[Expression]) -> Slacks:
        """Write constraints in standard errors. One that the estimates cannot move stays as it is."""
        logged = self.point.logged
        rows = [(row.parameters <= logged and in_logarithms(row)) or row for row in expressions]
        matrix, constants = matrix_form(rows, self.point.positions)
        whitened = matrix @ self.point.cov_factor
        lengths = np.linalg.norm(whitened, axis=1)
        moves = lengths > RANK_TOLERANCE * (
            np.abs(matrix) @ np.linalg.norm(self.point.cov_factor, axis=1)
        )
        values = matrix @ self.point.estimates + constants
        return Slacks(whitened[moves] / lengths[moves, None], values[moves] / lengths[moves])

    def _score(self, step: Array, log_likelihood: float, penalty: float, error: float) -> Score:
        """Add the error of estimates that are a mean of draws or imputations to that of the penalty."""
        if (scatter := self.point.scatter) is not None:
            spread = float(((step @ np.linalg.lstsq(self.point.cov_factor, scatter)[0]) ** 2).sum())
            noise = math.sqrt((spread**2 / 2 + spread) / self.point.draws)
            error = math.hypot(error, noise * stdtrit(max(self.point.draws - 1, 1), 0.975) / 2)
        return Score(log_likelihood, float(penalty), 2 * error)

    def scored(self, hypothesis: Hypothesis, effort: Effort) -> _Scored:
        """Return the criteria of a hypothesis and of its complement (Vanbrabant, Van Loey & Kuiper, 2020)."""
        ties, rows = self._rows(hypothesis.equalities), self._rows(hypothesis.regions[0].linear)
        step, log_likelihood = maximised(self.point, self.likelihood, ties, rows)
        mixture = cones(ties, rows)
        penalty, of_complement = self._penalties(hypothesis.name, mixture, effort)
        score = self._score(step, log_likelihood, *penalty)
        estimates, complement = self.point.estimates + self.point.cov_factor @ step, None
        if len(ties.values) or len(rows.values):
            # Estimates inside the hypothesis move to the nearest of its boundaries.
            is_inside = not len(ties.values) and (rows.values > 0).all()
            none, singles = self._rows([]), (slice(k, k + 1) for k in range(len(rows.values)))
            edges = list(map(rows.taking, singles)) if is_inside else [none]
            moves = (maximised(self.point, self.likelihood, edge, none) for edge in edges)
            complement = self._score(*max(moves, key=lambda move: move[1]), *of_complement)
        has_range = any(len(cone.equalities) > len(ties.values) for cone in mixture)
        return _Scored(score, complement, estimates, has_range)

    def _penalties(self, name: str, mixture: Sequence[Cone], effort: Effort) -> Array:
        """Return the penalty and its error, in a row for a hypothesis and in one for its complement."""
        means, variances = np.zeros(2), np.zeros(2)
        for equalities, inequalities, weight in mixture:
            levels = level_probabilities(equalities, inequalities, effort.scaled(weight**-0.5))
            if levels is None:
                raise HypothesisError(
                    f"{name} closes its parameters in, as 0 < a < b < 1 does, and such a region has "
                    "no order-restricted penalty. Leave out the bound on one side, or use evaluate()."
                )
            penalties = self.penalties[levels.ties :][: len(levels.probabilities)]
            saving = self.penalties[0] - self.penalties[len(penalties) - 1]
            of_complement = self.penalties[0] - levels.probabilities[0] * saving
            error = levels.mcse * np.abs(np.diff(penalties)).max(initial=0.0)
            means += weight * np.array([penalties @ levels.probabilities, of_complement])
            variances += (weight * np.array([error, levels.inside_mcse * saving])) ** 2
        return np.column_stack([means, np.sqrt(variances)])
