"""A row for each main effect and interaction: its test in the full model, and its inclusion Bayes factor.

A submodel sets some terms' contrasts to zero, so its Bayes factor against the full model is that of an
equality. All submodels share one prior, which is put together from those that the terms get when each is
tested alone. Every submodel that respects marginality is as probable a priori as any other, as in JASP's
analysis of effects (van den Bergh et al., 2020).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import expit

from bih_pymc.data.rows import Exclusion
from bih_pymc.errors import ModelError, listing
from bih_pymc.evaluation.weighing import row_of, weigh
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses import Array, Expression, Hypothesis, Region
from bih_pymc.hypotheses.terms import TermError
from bih_pymc.models.base import Description, SummaryFamily
from bih_pymc.priors.prior import Prior, require_positive
from bih_pymc.priors.submodels import TermPriors
from bih_pymc.probability.estimate import Bound, Estimate
from bih_pymc.probability.submodels import (
    Masks,
    Submodels,
    chances_of,
    prior_log_odds,
)
from bih_pymc.progress import tracked
from bih_pymc.results import numbers
from bih_pymc.results.checks import adjustments, unmended
from bih_pymc.results.findings import Share
from bih_pymc.results.tabled import Tabled
from bih_pymc.sources.base import AnyModel, Source
from bih_pymc.sources.dispatch import source_of

MOST_TERMS = 100
"""The work of sampling the submodels grows with the fourth power of this."""
_FIRST_WEIGHED, _MOST_WEIGHED = 24, 400
"""The submodels that are weighed exactly. The first number covers all 19 of three factors."""
_PRECISION = 0.02
"""The wanted error of a log inclusion Bayes factor."""
_FAR_BEYOND = 50.0
"""A change of a log Bayes factor after which a submodel is all or nothing of any sum."""
_OPTIONS = "prior", "precision", "progressbar", "sample_kwargs"


def term_table(model: AnyModel, rng: np.random.Generator, **options: Any) -> "TermTable":
    """Weigh each term, and the submodels. The options are those of `evaluate`."""
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise ModelError(
            f"terms=True takes the options {listing(_OPTIONS)}, and not {listing(unknown)}."
        )
    if (precision := options.get("precision")) is not None:
        require_positive("precision", precision)
    source = source_of(model, prior=options.get("prior")).variant(None, None)
    sampler = Sampler.of(rng, options.get("progressbar", True), options.get("sample_kwargs"))
    effects, contrasts = _terms(source)
    full = _FullModel(source, [":".join(each) for each in effects], contrasts, sampler, precision)
    singles = [full.without(each) for each in np.eye(len(effects), dtype=bool)]
    own_priors = [source.resolve([each]).prior for each in singles]
    factors = [full.weighed([each], own)[0] for each, own in zip(singles, own_priors, strict=True)]
    contains = np.array([[set(inner) < set(outer) for inner in effects] for outer in effects])
    # An adjusted likelihood must have the tails that the largest joint test needs.
    base = source.resolve([*singles, full.without(np.ones(len(effects), bool))]).prior
    fit = cast("SummaryFamily[Any]", source.family).pilot_estimate()
    prior, approximation = TermPriors(singles, own_priors, contains).shared(base, fit)

    submodels = Submodels.of(contains, approximation.log_marginals, rng)
    before = prior_log_odds(contains, rng)
    corrections, bounds = full.corrections(submodels, prior)
    parts = np.array([submodels.log_odds(), corrections, -before])
    logs, errors = parts[:, 0].sum(axis=0), np.linalg.norm(parts[:, 1], axis=0)
    inclusions = [
        Estimate(x, error, bound=bound)
        for x, error, bound in zip(logs, errors, bounds, strict=True)
    ]
    sizes = [len(each) for each in contrasts]
    return TermTable(
        full.names, sizes, factors, inclusions, before[0], prior, source.describe(singles)
    )


@dataclass(frozen=True)
class _FullModel:
    """The model with all terms, against which each submodel is weighed."""

    source: Source
    names: Sequence[str]
    contrasts: Sequence[Sequence[Expression]]
    sampler: Sampler
    precision: float | None

    def without(self, is_dropped: Masks) -> Hypothesis:
        """Return the hypothesis that some terms are absent."""
        places = np.flatnonzero(is_dropped).tolist()
        text = " = ".join([*(self.names[k] for k in places), "0"])
        return Hypothesis(
            text, text, (Region(),), tuple(row for k in places for row in self.contrasts[k])
        )

    def weighed(self, hypotheses: Sequence[Hypothesis], prior: Prior) -> list[Estimate]:
        """Return the Bayes factors of some hypotheses against it."""
        update = self.source.condition(prior, hypotheses, self.sampler)
        return [
            row_of(each, weigh(each, update, self.sampler.rng, self.precision)).factor
            for each in tracked(hypotheses, "Weighing terms")
        ]

    def corrections(self, submodels: Submodels, prior: Prior) -> tuple[Array, list[Bound]]:
        """Return what exact weighing adds to each log odds and its error (2, terms), and which are only bounds.

        Twice as many submodels are weighed each time, until the error from sampling them is small.
        """
        masks, size = submodels.has_terms, _FIRST_WEIGHED
        exact = {int(k): Estimate(0.0) for k in np.flatnonzero(masks.all(axis=1))}
        uniforms = self.sampler.rng.random(len(masks))  # With these, each sample contains the last.
        while True:
            chances = chances_of(masks, submodels.log_weights, size)
            chosen = np.flatnonzero(uniforms < chances)
            if new := [k for k in chosen.tolist() if k not in exact]:
                exact |= zip(
                    new, self.weighed([self.without(~masks[k]) for k in new], prior), strict=True
                )
            found = [exact[k] for k in chosen.tolist()]
            logs, sides = np.transpose([(each.log_value, each.bound) for each in found])
            errors = np.array([0.0 if each.bound else each.mcse for each in found])
            correct, size = partial(submodels.corrections, chances, chosen), 2 * size
            if (
                correct(logs, 0 * errors)[1].max() <= (self.precision or _PRECISION)
                or size > _MOST_WEIGHED
            ):
                break
        changes, errors = correct(logs, errors)
        # Where a submodel is known only by a bound, see whether a value far beyond that would matter.
        shifts = correct(logs + _FAR_BEYOND * sides, 0 * logs)[0] - changes
        bounds = np.where(np.abs(shifts) > _PRECISION, np.sign(shifts), 0).astype(int).tolist()
        return np.array([changes, np.where(bounds, np.inf, errors)]), [*map(Bound, bounds)]


def _terms(source: Source) -> tuple[Sequence[tuple[str, ...]], list[Sequence[Expression]]]:
    """Return the parts and the contrasts of each term."""
    terms = source.parameters.terms
    if terms is None or not terms.effects:
        raise ModelError(
            "terms=True needs a model with a predictor, as anova(), regression(), multilevel(), "
            "repeated_measures() or meta_analysis() built it."
        )
    if len(terms.effects) > MOST_TERMS:
        raise ModelError(
            f"The model has {len(terms.effects):,} terms, past the limit of {MOST_TERMS}."
        )
    try:
        return terms.effects, [terms.contrasts(each).members for each in terms.effects]
    except TermError as error:
        raise ModelError(f"The table of terms {error}") from None


@dataclass(frozen=True, repr=False, eq=False)
class TermTable(Tabled):
    """The result of `exploratory` with ``terms=True``. Its ``prior`` is that of all submodels.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> data = bih.load_dataset("blood_pressure_synthetic").query("outcome == 'dbp'")
    >>> terms = bih.exploratory(bih.regression("stress ~ group + baseline", data), terms=True)
    >>> bool(terms.table.loc["baseline", "bf_inclusion"] > 100)
    True
    """

    names: Sequence[str]
    sizes: Sequence[int]
    against_full: Sequence[Estimate]
    inclusions: Sequence[Estimate]
    prior_log_odds: Array
    prior: Prior
    described: Description

    @property
    def table(self) -> pd.DataFrame:
        """A row for each term, with its number of contrasts ``df``.

        ``bf_zero`` is the Bayes factor of ``term = 0`` against the full model, and ``bf_effect`` its
        inverse. ``bf_inclusion`` turns the probability ``prior_inclusion`` of the submodels that have the
        term into ``pmp_inclusion``. Each ``mcse`` is that of a log Bayes factor.
        """
        zero, inclusion = (
            np.array([x.log_value for x in each]) for each in (self.against_full, self.inclusions)
        )
        with np.errstate(over="ignore"):
            columns = {
                "df": self.sizes,
                "bf_zero": np.exp(zero),
                "bf_effect": np.exp(-zero),
                "mcse_zero": [each.mcse for each in self.against_full],
                "prior_inclusion": expit(self.prior_log_odds),
                "pmp_inclusion": expit(self.prior_log_odds + inclusion),
                "bf_inclusion": np.exp(inclusion),
                "log_bf_inclusion": inclusion,
                "mcse_inclusion": [each.mcse for each in self.inclusions],
            }
        return pd.DataFrame(columns, index=list(self.names))

    @property
    def summary(self) -> str:
        """How to read the table."""
        return (
            "A Bayes factor above 1 favours the term. The first compares the full model with the same model "
            "less that term alone. The second compares all submodels that have the term with all that lack it."
        )

    @property
    def notes(self) -> list[str]:
        """What the reader should know."""
        checks, notes = self.described.checks, []
        if any(":" in name for name in self.names):
            notes.append(
                "A submodel with an interaction has its parts too, so a main effect's inclusion Bayes factor "
                "also counts the evidence for its interactions."
            )
        return [
            *self.described.caveats,
            *unmended(checks),
            *filter(None, [adjustments(checks)]),
            *(note for note in self.described.notes if isinstance(note, Exclusion)),
            *notes,
            "The support against a term depends on the prior's width: see sensitivity().",
        ]

    @property
    def _data(self) -> list[str]:
        return [f"Data: {self.described.sample}; {self.described.design}."]

    @property
    def _shown(self) -> pd.DataFrame:
        table = self.table
        cells = {
            "df": self.sizes,
            "BF in the full model": [
                numbers.with_error(Estimate(0.0) / each) for each in self.against_full
            ],
            "P(incl)": table["prior_inclusion"].map("{:.3f}".format),
            "P(incl | data)": [numbers.probability(Share(x, x, x)) for x in table["pmp_inclusion"]],
            "Inclusion BF": [numbers.with_error(each) for each in self.inclusions],
        }
        return pd.DataFrame(cells, index=table.index)
