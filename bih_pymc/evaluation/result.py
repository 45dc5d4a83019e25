"""The result of `evaluate`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import cloudpickle
import numpy as np
import pandas as pd

from bih_pymc.errors import HypothesisError, ModelError, listing, suggestion
from bih_pymc.evaluation.diagnosis import Diagnosis
from bih_pymc.hypotheses.expressions import parameters_of
from bih_pymc.results.canvas import Plot, UserAxes
from bih_pymc.results.diagnosis import Check, diagnosis_table
from bih_pymc.results.diagram import plot_diagram
from bih_pymc.results.display import as_html, as_text
from bih_pymc.results.estimates_plot import plot_estimates
from bih_pymc.results.evidence_plots import plot_evidence, plot_fit
from bih_pymc.results.findings import Findings
from bih_pymc.results.paper import paper
from bih_pymc.results.region_plot import chosen_contrasts, plot_region
from bih_pymc.results.verdict import ranked
from bih_pymc.sources.base import AnyModel

_KINDS = ("evidence", "fit", "estimates", "region", "diagram")
_MOST_DRAWN = 40


class Evaluation:
    """Bayes factors and posterior probabilities of some hypotheses, made by `evaluate`.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each hypothesis, for the unconstrained model ``Hu`` and for ``Hc``, none of the
        hypotheses. The manual's page on reading a result explains the columns. A hypothesis that
        cannot be computed has NaN in each, and a note gives the reason.
    notes : list of str
        What the reader should know: dropped rows, a prior that moved, a precision not reached.
    prior
        The prior that was used, with all its numbers.
    idata : xarray.DataTree or None
        The chains, where chains were used.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> result = bih.evaluate(model, "con > amn = pat > sim; con > amn > pat = sim")
    >>> result.table["bf_u"].round(2).to_dict()
    {'H1': 1.58, 'H2': 6.04, 'Hu': 1.0, 'Hc': 1.0}
    >>> round(result.bayes_factor("H2", "H1"), 2)
    3.83
    """

    def __init__(self, findings: Findings, diagnosis: Diagnosis) -> None:
        self.findings, self.diagnosis = findings, diagnosis
        names = list(dict.fromkeys([*diagnosis.hypotheses, *findings.rows]))
        self.table = findings.table().reindex(names).fillna({"method": "refused"})
        self.notes = list(findings.notes)
        self.prior, self.idata = diagnosis.prior, diagnosis.update.idata

    @property
    def hypotheses(self) -> dict[str, str]:
        """The text of each hypothesis, by its name."""
        return {name: self.findings.rows[name].text for name in self.findings.hypotheses}

    @cached_property
    def model(self) -> AnyModel | None:
        """The model that was used. It is new if the prior moved, and None if none can hold that."""
        return self.diagnosis.source.used_model(self.prior)

    @property
    def log_matrix(self) -> pd.DataFrame:
        """The logarithm of `matrix`, which never overflows."""
        names = list(self.findings.rows)
        logs = [[self._log_factor(row, column) for column in names] for row in names]
        return pd.DataFrame(logs, names, names)

    @property
    def matrix(self) -> pd.DataFrame:
        """The Bayes factor of each row's hypothesis against each column's."""
        with np.errstate(over="ignore"):
            return self.log_matrix.apply(np.exp)

    def bayes_factor(self, a: str, b: str) -> float:
        """Return how many times better hypothesis `a` predicts the data than `b` does.

        Parameters
        ----------
        a, b : str
            Names of rows of the table.

        Returns
        -------
        float
            The Bayes factor. It is a bound if that of either row is one, and NaN if those bounds
            say nothing about it.
        """
        for name in (a, b):
            self._require_known(name, list(self.findings.rows))
        with np.errstate(over="ignore"):
            return float(np.exp(self._log_factor(a, b)))

    def _require_known(self, name: str, names: list[str]) -> None:
        if name in self.findings.refused:
            raise ModelError(self.findings.refused[name])
        if name not in names:
            hint = suggestion(str(name), names)
            raise HypothesisError(f"The result has no hypothesis {name!r}. {hint}")

    def _log_factor(self, a: str, b: str) -> float:
        factor = self.findings.factor(a, b)
        return factor.log_value if factor else np.nan

    def diagnose(self) -> pd.DataFrame:
        """Weigh each single constraint, to see which part of a theory failed.

        Returns
        -------
        pandas.DataFrame
            By hypothesis and constraint: its ``posterior`` and ``prior`` probability, its own Bayes
            factor against ``Hu``, and whether the data ``strained`` it.

        Examples
        --------
        >>> import bih_pymc as bih
        >>> model = bih.anova_from_stats(bih.load_dataset("did"))
        >>> bih.evaluate(model, "con > pat > amn").diagnose().posterior["H1"].round(3).to_dict()
        {'con > pat': 1.0, 'pat > amn': 0.002}
        """
        return diagnosis_table({name: self._checks(name) for name in self.hypotheses})

    def _checks(self, name: str) -> list[Check]:
        return list({c.part: c for checks in self.diagnosis.checks(name) for c in checks}.values())

    def report(self, format: Literal["markdown", "latex"] = "markdown") -> str:
        """Write a paragraph and a table for a paper.

        Parameters
        ----------
        format : {"markdown", "latex"}
            The LaTeX needs no package.

        Returns
        -------
        str

        Examples
        --------
        >>> import bih_pymc as bih
        >>> model = bih.anova_from_stats(bih.load_dataset("did"))
        >>> "The Bayes factor of H1 was 1.996 against Hu" in bih.evaluate(model, "amn > pat").report()
        True
        """
        return paper(self.findings, format)

    def plot(
        self,
        kind: Literal["evidence", "fit", "estimates", "region", "diagram"] = "evidence",
        hypothesis: str | None = None,
        *,
        constraints: Sequence[str] | None = None,
        ax: UserAxes = None,
    ) -> Plot:
        """Draw the result.

        Parameters
        ----------
        kind : str
            ``"evidence"``: Bayes factors and posterior probabilities. ``"fit"``: fit against
            complexity. The others show one hypothesis. ``"estimates"``: with and without it.
            ``"region"``: prior and posterior over one or two of its contrasts. ``"diagram"``: its
            order, with the constraints that the data strain.
        hypothesis : str, optional
            Its name; by default that with the largest Bayes factor.
        constraints : list of str, optional
            For ``"region"``, one or two as `diagnose` writes them; by default those that fare worst.
        ax : matplotlib Axes or list of them, optional
            One for each panel: two for ``"evidence"`` and ``"region"``.

        Returns
        -------
        arviz_plots.PlotCollection

        Examples
        --------
        >>> import bih_pymc as bih
        >>> model = bih.anova_from_stats(bih.load_dataset("did"))
        >>> figure = bih.evaluate(model, "con > amn > pat").plot("region").viz["figure"].item()
        >>> figure.axes[0].get_xlabel()
        'amn - pat'
        """
        if kind not in _KINDS:
            raise ModelError(f"kind must be one of {listing(_KINDS)}, but it is {kind!r}.")
        if constraints is not None and kind != "region":
            raise ModelError("constraints= is for kind='region'.")
        if kind in ("evidence", "fit"):
            if hypothesis is not None:
                raise ModelError(f"kind={kind!r} shows all hypotheses. Leave hypothesis= out.")
            return (plot_evidence if kind == "evidence" else plot_fit)(self.findings, ax)
        name = ranked(self.findings)[0] if hypothesis is None else hypothesis
        self._require_known(name, self.findings.hypotheses)
        if not self.diagnosis.hypotheses[name].parameters:
            raise HypothesisError(f"{name} always holds, so there is nothing to draw.")
        if kind == "region":
            wanted = [constraints] if isinstance(constraints, str) else constraints
            contrasts = chosen_contrasts(self._checks(name), wanted)
            sides = self.diagnosis.prior_draws(name), self.diagnosis.posterior_draws(name)
            return plot_region(name, self.diagnosis.parts(name), contrasts, sides, ax)
        parts = (part for parts in self.diagnosis.parts(name) for part in parts)
        compared = list(dict.fromkeys(side for part in parts for side in (part.left, part.right)))
        if len(compared) > _MOST_DRAWN:
            raise HypothesisError(
                f"{name} compares {len(compared)} quantities, past this plot's limit of {_MOST_DRAWN}."
            )
        if kind == "diagram":
            return plot_diagram(name, self.diagnosis.checks(name), ax)
        # Marginal means hold an intercept, which cancels in their differences.
        shown = parameters_of(quantity.value for quantity in compared)
        draws = (
            self.diagnosis.posterior_draws(name, shown),
            self.diagnosis.constrained_draws(name, shown),
        )
        moving = [quantity for quantity in compared if not quantity.value.is_constant]
        return plot_estimates(name, moving, *draws, ax)

    def __getstate__(self) -> bytes:
        # A PyMC model needs cloudpickle.
        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def __repr__(self) -> str:
        return as_text(self.findings)

    def _repr_html_(self) -> str:
        return as_html(self.findings)
