"""A row for each main effect and interaction: its test in the full model, and its inclusion Bayes factor.

A submodel sets some terms' contrasts to zero, so its Bayes factor against the full model is that of an
equality. All submodels share one prior, under which the terms are independent, and each has the prior
that it would get if it were tested alone. Every submodel that respects marginality is as probable a
priori as any other, as in JASP's analysis of effects (van den Bergh et al., 2020).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import expit

from bih_pymc.data.rows import Exclusion
from bih_pymc.errors import ModelError, listing
from bih_pymc.evaluation.weighing import row_of, weigh
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses import Expression, Hypothesis, Region, matrix_form
from bih_pymc.hypotheses.terms import TermError
from bih_pymc.models.base import Description, SummaryFamily
from bih_pymc.priors.prior import Prior, require_positive
from bih_pymc.probability.estimate import Bound, Estimate
from bih_pymc.probability.submodels import (
    Masks,
    NormalEvidence,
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
    names = [":".join(each) for each in effects]

    def without(is_dropped: Masks) -> Hypothesis:
        places = np.flatnonzero(is_dropped).tolist()
        text = " = ".join([*(names[k] for k in places), "0"])
        return Hypothesis(
            text, text, (Region(),), tuple(row for k in places for row in contrasts[k])
        )

    def weighed(hypotheses: Sequence[Hypothesis], prior: Prior) -> list[Estimate]:
        update, each = (
            source.condition(prior, hypotheses, sampler),
            tracked(hypotheses, "Weighing terms"),
        )
        return [row_of(x, weigh(x, update, rng, precision)).factor for x in each]

    singles = [without(each) for each in np.eye(len(names), dtype=bool)]
    own_priors = [source.resolve([each]).prior for each in singles]
    factors = [weighed([each], prior)[0] for each, prior in zip(singles, own_priors, strict=True)]
    prior = source.resolve([*singles, without(np.ones(len(names), bool))]).prior.of_terms(
        contrasts, own_priors
    )
    contains = np.array([[set(b) < set(a) for b in effects] for a in effects])
    submodels = Submodels.of(contains, _approximation(source, contrasts, prior).log_marginals, rng)
    prior_odds, prior_errors = prior_log_odds(contains, rng)
    log_odds, sampling_errors = submodels.log_odds()
    exact = {int(k): Estimate(0.0) for k in np.flatnonzero(submodels.has_terms.all(axis=1))}
    uniforms, size = rng.random(len(submodels.has_terms)), _FIRST_WEIGHED
    while True:  # The same uniform numbers make each sample contain the last.
        chances = chances_of(submodels.has_terms, submodels.log_weights, size)
        chosen = np.flatnonzero(uniforms < chances)
        if new := [k for k in chosen.tolist() if k not in exact]:
            exact |= zip(
                new, weighed([without(~submodels.has_terms[k]) for k in new], prior), strict=True
            )
        logs, errors = np.transpose([(exact[k].log_value, exact[k].mcse) for k in chosen.tolist()])
        if any(exact[k].bound != Bound.NONE for k in chosen.tolist()):
            raise ModelError(
                "The Bayes factor of a submodel is known only as a bound, so they cannot be summed."
            )
        correct = partial(submodels.corrections, chances, chosen, logs)
        if (
            correct(0 * errors)[1].max() <= (precision or _PRECISION)
            or (size := 2 * size) > _MOST_WEIGHED
        ):
            break
    changes, errors = correct(errors)
    errors = np.sqrt(errors**2 + sampling_errors**2 + prior_errors**2)
    inclusions = list(map(Estimate, (log_odds + changes - prior_odds).tolist(), errors.tolist()))
    sizes, described = [len(each) for each in contrasts], source.describe(singles)
    return TermTable(names, sizes, factors, inclusions, prior_odds, prior, described)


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


def _approximation(
    source: Source, contrasts: Sequence[Sequence[Expression]], prior: Prior
) -> NormalEvidence:
    assert isinstance(source.family, SummaryFamily)
    fit = source.family.pilot_estimate()
    rows = [matrix_form(each, range(len(fit.estimates)))[0] for each in contrasts]
    whitened = np.linalg.solve(
        block_diag(*(prior.spread_of(each, fit.errors) for each in rows)), np.vstack(rows)
    )
    errors, owners = (
        whitened @ fit.errors,
        np.repeat(range(len(rows)), [len(each) for each in rows]),
    )
    return NormalEvidence(
        whitened @ fit.estimates, np.linalg.inv(errors @ errors.T), float(np.max(fit.df)), owners
    )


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
    prior_log_odds: np.ndarray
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
