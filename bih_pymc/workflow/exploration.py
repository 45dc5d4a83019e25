"""Whether each coefficient is zero, negative or positive."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bih_pymc.errors import HypothesisError, ModelError
from bih_pymc.evaluation.evaluate import evaluate
from bih_pymc.hypotheses import Parameters, Role
from bih_pymc.hypotheses.limits import HYPOTHESES
from bih_pymc.hypotheses.quantities import defined_terms
from bih_pymc.hypotheses.reader import read_shorthands
from bih_pymc.probability.estimate import Estimate, Route
from bih_pymc.progress import tracked
from bih_pymc.results import numbers
from bih_pymc.results.findings import Findings
from bih_pymc.results.tabled import Tabled
from bih_pymc.sources.base import AnyModel
from bih_pymc.sources.dispatch import source_of
from bih_pymc.workflow.term_table import TermTable, term_table

_ROUGH = 0.1
"""An error of a log Bayes factor that shows in its second digit."""
_SIGNS = {"zero": "=", "negative": "<", "positive": ">"}


def exploratory(
    model: AnyModel,
    parameters: str | Sequence[str] | None = None,
    *,
    terms: bool = False,
    random_seed: int | np.random.Generator | None = None,
    **options: Any,
) -> "Exploration | TermTable":
    """Weigh ``= 0``, ``< 0`` and ``> 0`` for each coefficient alone, or weigh each term of the formula.

    Each row is what `evaluate` gives for those three hypotheses, so no row depends on the others.

    Parameters
    ----------
    model
        As in `evaluate`.
    parameters : str or list of str, optional
        Names, slices or expressions. By default all means, coefficients and correlations or, in a
        model that you wrote, all parameters that can have either sign.
    terms : bool
        Give the table of an ANOVA instead: each main effect and interaction, with its Bayes factor in the
        full model, and its inclusion Bayes factor over the submodels that respect marginality.
    random_seed : int or numpy.random.Generator, optional
        One seed gives one answer.
    **options
        Passed to `evaluate`.

    Returns
    -------
    Exploration or TermTable

    References
    ----------
    Mulder et al. (2021). BFpack: flexible Bayes factor testing of scientific theories in R. Journal
    of Statistical Software, 100(18).

    van den Bergh et al. (2020). A tutorial on conducting and interpreting a Bayesian ANOVA in JASP.
    L'Année Psychologique, 120, 73-96.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> study = bih.from_estimates({"a": 0.6, "b": 0.05}, cov=[[0.02, 0.006], [0.006, 0.03]], n=80)
    >>> bih.exploratory(study).table["pmp_zero"].round(2).to_dict()
    {'a': 0.0, 'b': 0.81}
    """
    if terms and parameters is not None:
        raise ModelError(
            "terms=True weighs every term of the formula, so leave out the parameters."
        )
    if terms:
        return term_table(model, np.random.default_rng(random_seed), **options)
    rng, define = np.random.default_rng(random_seed), dict(options.pop("define", None) or {})
    source = source_of(model, prior=options.get("prior"))
    texts = [parameters] if isinstance(parameters, str) else parameters
    if texts is None:
        names = _signed(source.parameters)
        rows = {name: f"`{name}`" for name in names}
    else:
        rows = _elements(texts, source.variant(None, define).parameters, define)
    if not 0 < len(rows) <= HYPOTHESES:
        raise ModelError(
            f"There are {len(rows):,} parameters to explore. Name from 1 to {HYPOTHESES}."
        )
    results, refused = {}, {}
    for name, text in tracked(list(rows.items()), "Exploring"):
        hypotheses = {key: f"{text} {sign} 0" for key, sign in _SIGNS.items()}
        try:
            result = evaluate(model, hypotheses, define=define, random_seed=rng, **options)
            result.weighed.require_all()
        except (HypothesisError, ModelError) as error:
            refused[name] = error
            continue
        results[name] = result.weighed
        if source.family is None:  # No hypothesis moves this prior, so its chains serve all.
            options["idata"] = source.with_chains(result.idata).idata
    if not results:
        raise next(iter(refused.values()))
    reasons = {name: str(error).splitlines()[0] for name, error in refused.items()}
    return Exploration(list(rows), results, reasons)


def _signed(parameters: Parameters) -> list[str]:
    """Name the coefficients and correlations or, if there are none, all that zero does not bound."""
    positions = parameters.with_role(Role.MEAN, Role.COEFFICIENT)
    blocks = parameters.split(np.arange(len(parameters.names), dtype=float))
    for name, variable in parameters.variables.items():
        if variable.is_correlation:
            positions += (
                blocks[name][..., *np.tril_indices(variable.shape[-1], -1)].astype(int).flat
            )
    if not positions:
        bounds = ((k, parameters.bounds.get(k, (-1, 1))) for k in range(len(parameters.names)))
        positions = [k for k, (low, high) in bounds if low < 0 < high]
    return [parameters.names[k] for k in positions if k not in parameters.empty]


def _elements(
    texts: Sequence[str], parameters: Parameters, define: dict[str, str]
) -> dict[str, str]:
    """Return the text of each element of some expressions by its name. Slices are added to `define`."""
    rows = {}
    for k, text in enumerate(texts):
        key = f"explored {k}"
        operand = read_shorthands(parameters, define | {key: text})[key]
        if not operand.axes:
            rows[text] = f"({text})"
            continue
        define[key] = text
        for element in defined_terms({key: operand}):
            is_plain = not element.value.calls and [w for _, w in element.value.terms] == [1]
            name = (
                element.value.spell(parameters.names)
                if is_plain
                else element.name.replace(key, text, 1)
            )
            rows[name] = element.name
    return rows


@dataclass(frozen=True, repr=False)
class Exploration(Tabled):
    """The result of `exploratory`.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> bih.exploratory(model, ["amn - pat", "pat - sim"]).table["bf_positive"].round(1).tolist()
    [2.0, 2.0]
    """

    names: Sequence[str]
    results: Mapping[str, Findings]
    refused: Mapping[str, str]

    @property
    def table(self) -> pd.DataFrame:
        """For ``zero``, ``negative`` and ``positive``: the ``pmp``, the ``bf`` against Hu and its ``mcse``."""
        tables = pd.concat(
            {name: each.table().loc[list(_SIGNS)] for name, each in self.results.items()}
        )
        columns = {
            f"{column.removesuffix('_u')}_{key}": tables[column].xs(key, level=1)
            for column in ("pmp", "bf_u", "mcse_u")
            for key in _SIGNS
        }
        return pd.DataFrame(columns).reindex(list(self.names))

    @property
    def summary(self) -> str:
        """How to read the table."""
        return "Each row shares its posterior probability among the three hypotheses on it alone."

    @property
    def notes(self) -> list[str]:
        """What the reader should know."""
        findings = list(self.results.values())
        # A hypothesis that is all but ruled out may have a large error that changes no probability.
        shares = [(x.rows[key], x.probabilities["pmp"][key]) for x in findings for key in _SIGNS]
        error = max(row.factor.mcse for row, share in shares if share.value > 0.001)
        notes = [
            *findings[0].caveats,
            *(f"{name} is left out. {x}" for name, x in self.refused.items()),
            *findings[0].exclusions,
        ]
        if told := numbers.error(Estimate(0.0, error)) if math.isfinite(error) else "":
            notes.append(
                f"The Monte Carlo standard error of a Bayes factor that matters is at most {told}."
            )
        if error > _ROUGH and any(Route.IMPUTATIONS in row.factor.routes for row, _ in shares):
            notes.append("More imputations would lower that error.")
        return [*notes, "The support for '= 0' depends on the prior's width: see sensitivity()."]

    @property
    def _data(self) -> list[str]:
        return [f"Data: {next(iter(self.results.values())).data}."]

    @property
    def _shown(self) -> pd.DataFrame:
        cells = {
            name: [numbers.probability(each.probabilities["pmp"][key]) for key in _SIGNS]
            for name, each in self.results.items()
        }
        titles = [f"P({sign} 0)" for sign in _SIGNS.values()]
        return pd.DataFrame.from_dict(cells, "index", columns=titles)
