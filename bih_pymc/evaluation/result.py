"""The result of `evaluate`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import cloudpickle
import numpy as np
import pandas as pd
import xarray as xr

from bih_pymc.errors import HypothesisError, ModelError, listing, suggestion
from bih_pymc.evaluation.diagnosis import Diagnosis
from bih_pymc.evaluation.pictures import plot_hypothesis
from bih_pymc.evaluation.scrutiny import scrutinised
from bih_pymc.hypotheses import UNCONSTRAINED
from bih_pymc.results.canvas import Plot, UserAxes
from bih_pymc.results.checks import checks_table
from bih_pymc.results.decision import leading, ranked, supported
from bih_pymc.results.diagnosis import diagnosis_table, solver_table
from bih_pymc.results.display import as_html, as_text
from bih_pymc.results.estimates import estimates_table
from bih_pymc.results.evidence_plots import plot_evidence, plot_fit
from bih_pymc.results.files import PathLike, Saved, read_result, write_result
from bih_pymc.results.findings import Findings
from bih_pymc.results.paper import paper
from bih_pymc.results.verdict import verdict
from bih_pymc.sources.base import AnyModel, ModelPrior

_KINDS = ("evidence", "fit", "estimates", "data", "region", "diagram", "clusters")
_AVERAGED = "averaged"
_NEGLIGIBLE = 1e-4
"""A hypothesis that is less probable would not have one of 4,000 draws of an average."""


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
        The chains, where chains were used. Under Student-t errors, draws that are resampled on demand.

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

    def __init__(self, saved: Saved, diagnosis: Diagnosis | None) -> None:
        self.weighed, self.meanings = saved.findings, saved.meanings
        self._intervals, self._diagnosis = dict(saved.estimates), diagnosis
        names = list(dict.fromkeys([*self.meanings, *self.weighed.rows]))
        self.table = self.weighed.table().reindex(names).fillna({"method": "refused"})
        self.notes = list(self.weighed.notes)
        self.prior = diagnosis.prior if diagnosis else ModelPrior(self.weighed.prior)

    @property
    def checks(self) -> pd.DataFrame:
        """The assumptions that were checked, what was found, and what was done about each.

        ``weight`` says how far the model was adjusted, from 0 for not at all to 1. The frame has no
        rows for a model that has no check, such as your own PyMC model.

        Examples
        --------
        >>> import bih_pymc as bih
        >>> result = bih.evaluate(bih.anova_from_stats(bih.load_dataset("did")), "con > amn")
        >>> result.checks[["assumption", "action"]].values.tolist()
        [['equal variances', 'none']]
        """
        return checks_table(self.weighed.checks)

    @cached_property
    def idata(self) -> xr.DataTree | None:
        return self._diagnosis.idata() if self._diagnosis else None

    @cached_property
    def findings(self) -> Findings:
        """What was `weighed`, with the scrutiny that a verdict needs. That takes draws, so it waits."""
        if self._diagnosis is None:
            return self.weighed
        return scrutinised(self.weighed, self._diagnosis)

    @property
    def diagnosis(self) -> Diagnosis:
        """The model, the prior and the posterior behind the result."""
        if self._diagnosis is None:
            raise ModelError(
                "A loaded result has no model. It holds the evidence and the estimates that were "
                "computed before it was saved. For more, call evaluate() again."
            )
        return self._diagnosis

    @property
    def hypotheses(self) -> dict[str, str]:
        """The text of each hypothesis, by its name."""
        return {name: self.weighed.rows[name].text for name in self.weighed.hypotheses}

    @property
    def verdict(self) -> str:
        """The conclusion in words, as the display has it, with every reservation about it.

        Examples
        --------
        >>> import bih_pymc as bih
        >>> model = bih.anova_from_stats(bih.load_dataset("did"))
        >>> bih.evaluate(model, "amn > pat").verdict.split(". ")[0]
        'The data support H1'
        """
        return verdict(self.findings)

    @property
    def supported(self) -> str | None:
        """The name of the hypothesis that the data support, or None if they do not decide.

        It beats its complement and each rival by 3 to 1. A range must hold half of the posterior, and
        the estimates must not clearly contradict an equality. Of nested hypotheses that all hold, it
        is the narrowest.

        Examples
        --------
        >>> import bih_pymc as bih
        >>> model = bih.anova_from_stats(bih.load_dataset("did"))
        >>> bih.evaluate(model, {"better": "amn > pat", "worse": "amn < pat"}).supported
        'better'
        """
        return supported(self.findings)

    @cached_property
    def model(self) -> AnyModel | None:
        """The model that was used. It is new if the prior moved, and None if none can hold that."""
        return self._diagnosis and self._diagnosis.source.used_model(self.prior)

    @property
    def log_matrix(self) -> pd.DataFrame:
        """The logarithm of `matrix`, which never overflows."""
        names = list(self.weighed.rows)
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
            self._require_known(name, list(self.weighed.rows))
        with np.errstate(over="ignore"):
            return float(np.exp(self._log_factor(a, b)))

    def _require_known(self, name: str, names: list[str]) -> None:
        if name in self.weighed.refused:
            raise ModelError(self.weighed.refused[name])
        if name not in names:
            hint = suggestion(str(name), names)
            raise HypothesisError(f"The result has no hypothesis {name!r}. {hint}")

    def _log_factor(self, a: str, b: str) -> float:
        factor = self.weighed.factor(a, b)
        return factor.log_value if factor else np.nan

    def diagnose(self, kind: Literal["constraints", "solvers"] = "constraints") -> pd.DataFrame:
        """Weigh each single constraint to see which part of a theory failed, or list the solvers.

        Parameters
        ----------
        kind : {"constraints", "solvers"}
            What the rows are.

        Returns
        -------
        pandas.DataFrame
            By hypothesis and constraint: its ``posterior`` and ``prior`` probability, its own Bayes
            factor against ``Hu``, and whether the data ``strained`` it. Or by solver, in the order in
            which they were tried: whether it was ``used``, and else the ``reason`` why it declined.

        Examples
        --------
        >>> import bih_pymc as bih
        >>> model = bih.anova_from_stats(bih.load_dataset("did"))
        >>> bih.evaluate(model, "con > pat > amn").diagnose().posterior["H1"].round(3).to_dict()
        {'con > pat': 1.0, 'pat > amn': 0.002}
        >>> bih.evaluate(model, "con > pat").diagnose("solvers").used.to_dict()
        {'conjugate': True}
        """
        if kind == "solvers":
            return solver_table(self.diagnosis.solvers)
        if kind != "constraints":
            raise ModelError(f"kind must be 'constraints' or 'solvers', but it is {kind!r}.")
        checks = self.diagnosis.distinct_checks
        return diagnosis_table({name: checks(name) for name in self.hypotheses})

    def estimates(self, hypothesis: str | None = None) -> pd.DataFrame:
        """Estimate what the hypotheses speak of, under the prior that weighed them.

        In place of a prior that is another for each hypothesis, such as Zellner and Siow's, it takes the
        builder's.

        Parameters
        ----------
        hypothesis : str, optional
            The name of the one under which to estimate; by default none is imposed. ``"averaged"``
            averages over the hypotheses, by their probabilities in the column ``pmp``.

        Returns
        -------
        pandas.DataFrame
            A row for each ``kind``: a ``parameter`` that is named, a ``contrast`` with the side first
            that should be the larger, ``cohens_d`` for a difference of normal means, the ``expected``
            risk or rate of a compared group, the ``difference`` of two such, a ``ratio`` of odds,
            risks, rates or hazards, and a term that is ``defined``. The columns
            are the posterior ``mean``, ``sd`` and ``median``, the central 95% interval from ``lower``
            to ``upper``, and the ``mcse`` of the mean.

        Examples
        --------
        >>> import bih_pymc as bih
        >>> model = bih.anova_from_stats(bih.load_dataset("did"))
        >>> bih.evaluate(model, "amn > pat", random_seed=1).estimates()["median"].round(1).to_dict()
        {'mu[pat]': 3.1, 'mu[amn]': 4.6, 'amn - pat': 1.4, 'd(amn - pat)': 0.9}
        """
        name = UNCONSTRAINED if hypothesis is None else hypothesis
        self._require_known(name, [*self.weighed.hypotheses, UNCONSTRAINED, _AVERAGED])
        if name == _AVERAGED and name not in (*self.weighed.rows, *self._intervals):
            self.weighed.require_all()
            shares = {
                key: (share.value, self.weighed.rows[key].factor.mcse)
                for key, share in self.weighed.probabilities["pmp"].items()
                if share.value > _NEGLIGIBLE
            }
            self._intervals[name] = self.diagnosis.for_estimates.averaged_intervals(shares)
        if name not in self._intervals:
            is_constrained = name != UNCONSTRAINED
            chosen = name if is_constrained else ranked(self.weighed)[0]
            self._intervals[name] = self.diagnosis.for_estimates.intervals(chosen, is_constrained)
        return estimates_table(self._intervals[name])

    def save(self, path: PathLike) -> None:
        """Write the result as JSON, whole or not at all, for `load_result`.

        The file holds the evidence, the notes, the unconstrained estimates and any that were asked
        for under a hypothesis. It holds no rows of data and no model.

        Parameters
        ----------
        path : str or Path
            A file that is there is replaced.

        Examples
        --------
        >>> import tempfile
        >>> import bih_pymc as bih
        >>> result = bih.evaluate(bih.anova_from_stats(bih.load_dataset("did")), "amn > pat")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result.save(f"{folder}/amnesia.json")
        """
        self.estimates()
        write_result(Saved(self.findings, self.meanings, self._intervals), path)

    def report(self, format: Literal["markdown", "latex"] = "markdown") -> str:
        """Write a paragraph for a paper, with tables of the evidence and the estimates, and references.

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
        self.estimates()
        return paper(self.findings, self._intervals[UNCONSTRAINED], format)

    def plot(
        self,
        kind: Literal[
            "evidence", "fit", "estimates", "data", "region", "diagram", "clusters"
        ] = "evidence",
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
            ``"data"``: each group's raw scores or studies, beside those estimates of its mean.
            ``"region"``: prior and posterior over one or two of its contrasts. ``"diagram"``: its
            order, with the constraints that the data strain. ``"clusters"``: each cluster's or study's
            effect with its interval, in order.
        hypothesis : str, optional
            Its name; by default the `supported` one, or else that with the largest Bayes factor.
        constraints : list of str, optional
            For ``"region"``, one or two as `diagnose` writes them; by default those that fare worst,
            of which one is an equality if the hypothesis has any.
        ax : matplotlib Axes or list of them, optional
            One for each panel: two for ``"evidence"``, ``"data"`` and ``"region"``, and one for
            each effect in ``"clusters"``.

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
            return (plot_evidence if kind == "evidence" else plot_fit)(self.weighed, ax)
        name = leading(self.findings) if hypothesis is None else hypothesis
        self._require_known(name, self.weighed.hypotheses)
        return plot_hypothesis(self.diagnosis, kind, name, constraints, ax)

    def __getstate__(self) -> bytes:
        # A PyMC model needs cloudpickle.
        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def __repr__(self) -> str:
        return as_text(self.findings)

    def _repr_html_(self) -> str:
        return as_html(self.findings)


def load_result(path: PathLike) -> Evaluation:
    """Open a result that `Evaluation.save` has written. Reading it runs no code.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    Evaluation
        It prints, reports, gives its saved estimates, plots its evidence and goes into `synthesize`.
        Its ``prior`` is a description, and it has no model to diagnose.

    Examples
    --------
    >>> import tempfile
    >>> import bih_pymc as bih
    >>> result = bih.evaluate(bih.anova_from_stats(bih.load_dataset("did")), "amn > pat")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result.save(f"{folder}/amnesia.json")
    ...     bih.load_result(f"{folder}/amnesia.json").table.equals(result.table)
    True
    """
    return Evaluation(read_result(path), None)
