"""Order-restricted information criteria as a result, for one study or for several."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from bih_pymc.assumptions.checks import AssumptionCheck
from bih_pymc.hypotheses import COMPLEMENT, UNCONSTRAINED
from bih_pymc.probability.estimate import Estimate
from bih_pymc.probability.evidence import UNCONSTRAINED_EVIDENCE
from bih_pymc.results import numbers
from bih_pymc.results.checks import checks_table
from bih_pymc.results.decision import supported
from bih_pymc.results.findings import Findings, Row, Share
from bih_pymc.results.scrutiny import Scrutiny
from bih_pymc.results.tabled import Tabled
from bih_pymc.results.verdict import quoted, reservations


@dataclass(frozen=True)
class Score:
    """The two parts of a criterion, and its Monte Carlo standard error."""

    log_likelihood: float
    penalty: float
    mcse: float = 0.0

    @property
    def criterion(self) -> float:
        """Lower is better."""
        return 2 * (self.penalty - self.log_likelihood)


@dataclass(frozen=True, repr=False)
class Goric(Tabled):
    """The result of `goric`, or of `synthesize` on such results.

    Attributes
    ----------
    table : pandas.DataFrame
        The ``log_likelihood``, ``penalty`` and ``criterion`` of each hypothesis, of ``Hu`` and, beside a
        single hypothesis, of its complement ``Hc``. ``weight`` shares the support among the hypotheses
        and ``Hu``, and ``weight_c`` between a hypothesis and its own complement. ``mcse`` is the Monte
        Carlo standard error of the criterion's difference from that of ``Hu``.
    estimates : pandas.DataFrame
        The order-restricted estimates, with a column for each hypothesis.
    path : pandas.DataFrame
        Of a synthesis, the table after each ``study``.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> result = bih.goric(bih.anova_from_stats(bih.load_dataset("did")), "con > pat > amn")
    >>> result.estimates["H1"].round(2).tolist()
    [3.93, 13.28, 1.88, 3.93]
    """

    kind: str
    hypotheses: Mapping[str, str]
    scores: Mapping[str, Score]
    """Of the hypotheses and Hu."""
    complements: Mapping[str, Score]
    meanings: Mapping[str, str]
    data: tuple[str, ...]
    remarks: tuple[str, ...] = ()
    estimates: pd.DataFrame = field(default_factory=pd.DataFrame, compare=False)
    earlier: Mapping[str, "Goric"] = field(default_factory=dict)
    """Of a synthesis, the result after each study."""
    scrutiny: Mapping[str, Scrutiny] = field(default_factory=dict)
    caveats: tuple[str, ...] = ()
    assumptions: tuple[AssumptionCheck, ...] = ()

    @property
    def checks(self) -> pd.DataFrame:
        """The assumptions that were checked, as in `Evaluation.checks`."""
        return checks_table(self.assumptions)

    @property
    def table(self) -> pd.DataFrame:
        """The criteria and their weights."""
        scores = dict(self.scores)
        against = {
            name: expit((other.criterion - scores[name].criterion) / 2)
            for name, other in self.complements.items()
        }
        weights = softmax([-score.criterion / 2 for score in scores.values()])
        shares = {"weight": dict(zip(scores, weights, strict=True)), "weight_c": against}
        if len(self.hypotheses) == 1 and self.complements:
            ((name, scores[COMPLEMENT]),) = self.complements.items()
            against[COMPLEMENT] = expit((scores[name].criterion - scores[COMPLEMENT].criterion) / 2)

        def column(part: str) -> dict[str, float]:
            return {name: getattr(score, part) for name, score in scores.items()}

        parts = {part: column(part) for part in ("log_likelihood", "penalty", "criterion")}
        return pd.DataFrame(parts | shares | {"mcse": column("mcse")}, list(scores), dtype=float)

    @property
    def path(self) -> pd.DataFrame:
        """The table after each study of a synthesis."""
        tables = {study: each.table for study, each in (self.earlier or {"Study 1": self}).items()}
        return pd.concat(tables, names=["study", "hypothesis"]).reset_index()

    @property
    def _as_findings(self) -> Findings:
        """The ratios of the weights in the place of Bayes factors, so that one rule decides both."""

        def ratio(score: Score, other: Score) -> Estimate:
            return Estimate((other.criterion - score.criterion) / 2, score.mcse / 2)

        rows = {}
        for name, text in self.hypotheses.items():
            score, rest = self.scores[name], self.complements.get(name)
            factors = ratio(score, self.scores[UNCONSTRAINED]), ratio(score, rest) if rest else None
            scrutiny = self.scrutiny.get(name, Scrutiny())
            rows[name] = Row(text, UNCONSTRAINED_EVIDENCE, *factors, scrutiny=scrutiny)
        return Findings(rows, checks=self.assumptions)

    @property
    def supported(self) -> str | None:
        """The hypothesis that the weights support, by the rule of `Evaluation.supported`, or None."""
        return supported(self._as_findings)

    @property
    def verdict(self) -> str:
        """Which hypothesis has the lowest criterion, whether that decides, and any reservations."""
        name = self.supported
        decided = f"The weights support {quoted(name)}." if name else "The weights do not decide."
        return " ".join([self._ranking, decided, *reservations(self._as_findings), *self.caveats])

    @property
    def summary(self) -> str:
        """The `verdict`."""
        return self.verdict

    @property
    def _ranking(self) -> str:
        """Which hypothesis has the lowest criterion, and by how much."""
        best, second, *_ = sorted(self.scores, key=lambda name: self.scores[name].criterion)
        if best == UNCONSTRAINED:
            return (
                f"No hypothesis has a lower {self.kind.upper()} than Hu, the unconstrained model."
            )
        rivals = {quoted(second): self.scores[second]}
        rivals |= {"its complement": self.complements[best]} if best in self.complements else {}
        gaps = {name: (x.criterion - self.scores[best].criterion) / 2 for name, x in rivals.items()}
        times = (f"{numbers.from_log(gap, 3)} times that of {name}" for name, gap in gaps.items())
        return f"{quoted(best)} has the lowest {self.kind.upper()}. Its weight is {' and '.join(times)}."

    @property
    def notes(self) -> list[str]:
        """What the reader should know."""
        key = (
            "A lower criterion is better. Weights give the relative support, among the hypotheses and Hu or "
            "against a hypothesis's own complement. They are not Bayes factors."
        )
        error = max(score.mcse for score in (*self.scores.values(), *self.complements.values()))
        told = (
            [f"The Monte Carlo standard error of a criterion is at most {error:.2g}."]
            if error
            else []
        )
        return [key, *told, *self.remarks]

    @property
    def _data(self) -> list[str]:
        return [*self.data, *(f"{name}: {text}" for name, text in self.hypotheses.items())]

    @property
    def _shown(self) -> pd.DataFrame:
        def weight(value: float) -> str:
            return "" if np.isnan(value) else numbers.probability(Share(value, value, value))

        table = self.table
        cells = table.iloc[:, :3].map("{:.3f}".format).join(table.iloc[:, 3:5].map(weight))
        titles = ["Log likelihood", "Penalty", self.kind.upper(), "Weight", "Weight vs rest"]
        return cells.set_axis(titles, axis="columns")
