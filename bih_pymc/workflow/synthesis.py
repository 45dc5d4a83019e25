"""Joint evidence for one theory from several studies."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal, overload

import pandas as pd

from bih_pymc.assumptions.checks import AssumptionCheck
from bih_pymc.errors import HypothesisError, ModelError, listing
from bih_pymc.evaluation.result import Evaluation
from bih_pymc.evaluation.weights import Weights, read_weights
from bih_pymc.hypotheses import COMPLEMENT, UNCONSTRAINED
from bih_pymc.probability.estimate import Estimate
from bih_pymc.results import numbers
from bih_pymc.results.canvas import Plot, UserAxes, canvas, label, look
from bih_pymc.results.criteria import Goric
from bih_pymc.results.decision import supported
from bih_pymc.results.findings import Findings, Row
from bih_pymc.results.paths import draw_paths
from bih_pymc.results.tabled import Tabled, factor_cells
from bih_pymc.results.verdict import in_study, verdict
from bih_pymc.workflow.joint_criteria import Rule, joint_criteria
from bih_pymc.workflow.joint_scrutiny import joint_scrutiny
from bih_pymc.workflow.thresholds import Threshold

type Results[R] = Iterable[R] | Mapping[str, R]


@overload
def synthesize(evaluations: Results[Evaluation], *, weights: Weights = None) -> "Synthesis": ...
@overload
def synthesize(evaluations: Results[Goric], *, rule: Rule = "added") -> Goric: ...
def synthesize(
    evaluations: Results[Evaluation] | Results[Goric],
    *,
    weights: Weights = None,
    rule: Rule = "added",
) -> "Synthesis | Goric":
    """Multiply the Bayes factors of independent studies, hypothesis by hypothesis.

    This weighs whether a hypothesis holds in every study. It does not pool an effect, so many small
    studies do not add up to one large one. But an equality is not called supported where their
    estimates together contradict it.

    Parameters
    ----------
    evaluations : list or dict
        Results of `evaluate` or `load_result`, or else of `goric`, whose criteria are combined. They are
        the studies, in the order of the path. Their models may differ, but they must have the same
        names for their hypotheses.
    weights : list or dict, optional
        Prior weights, as in `evaluate`. Those of the single studies play no part.
    rule : {"added", "equal", "average"}
        For criteria: add their parts, average only the penalties, or average both.

    Returns
    -------
    Synthesis or Goric

    References
    ----------
    Kuiper, Buskens, Raub & Hoijtink (2013). Combining statistical evidence from several studies.
    Sociological Methods & Research, 42, 60-81.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> trial = bih.from_estimates({"treated": 0.5, "control": 0.1}, [[0.02, 0], [0, 0.02]], 60)
    >>> survey = bih.from_estimates({"dose": 0.3}, [[0.01]], 200)
    >>> studies = [bih.evaluate(trial, {"helps": "treated > control"})]
    >>> studies += [bih.evaluate(survey, {"helps": "dose > 0"})]
    >>> round(float(bih.synthesize(studies).table.bf_u["helps"]), 2)
    3.9
    """
    results = _studies(evaluations)
    if criteria := {name: each for name, each in results.items() if isinstance(each, Goric)}:
        if weights is not None:
            raise ModelError("Criteria have no prior weights, so leave weights= out.")
        return joint_criteria(criteria, rule)
    if rule != "added":
        raise ModelError("rule= is for results of goric(). Bayes factors are multiplied.")
    studies = {
        name: each.findings for name, each in results.items() if isinstance(each, Evaluation)
    }
    names = next(iter(studies.values())).hypotheses
    shares, names = read_weights(weights, names), [*names, UNCONSTRAINED]
    if all(COMPLEMENT in findings.rows for findings in studies.values()):
        names.append(COMPLEMENT)
    rows, steps, caveats, checks = dict[str, Row](), {}, list[str](), list[AssumptionCheck]()
    for study, findings in studies.items():
        rows = {n: _joined(n, rows.get(n), findings.rows[n], shares[n]) for n in names}
        checks += [check for check in findings.checks if check.changes_meaning]
        caveats += [in_study(study, caveat) for caveat in findings.caveats]
        steps[study] = Findings(
            rows,
            sample=findings.sample,
            design=findings.design,
            caveats=(*caveats,),
            checks=(*checks,),
        )
    for name in findings.hypotheses:
        scrutiny = joint_scrutiny([each.rows[name].scrutiny for each in studies.values()])
        rows[name] = replace(rows[name], scrutiny=scrutiny)
    return Synthesis(steps | {study: replace(steps[study], rows=rows)})


def _studies(evaluations: Results[Evaluation | Goric]) -> dict[str, Evaluation | Goric]:
    """Check that some results are of the same hypotheses, and return them by name."""
    studies = {}
    if isinstance(evaluations, Mapping):
        studies = {str(name): evaluation for name, evaluation in evaluations.items()}
    elif isinstance(evaluations, Iterable):
        studies = {f"Study {k}": evaluation for k, evaluation in enumerate(evaluations, start=1)}
    if {type(result) for result in studies.values()} not in ({Evaluation}, {Goric}):
        raise ModelError(
            "synthesize needs a list or a dict of results of evaluate(), or of goric(), but not of both."
        )
    for result in studies.values():
        if isinstance(result, Evaluation):
            result.findings.require_all()
    for (a, one), (b, other) in combinations(studies.items(), 2):
        if one is other:
            raise ModelError(f"{a} and {b} are the same result, which would count twice.")
        if one.hypotheses.keys() != other.hypotheses.keys():
            raise HypothesisError(
                f"Hypotheses are matched by name, but {a} has {listing(one.hypotheses)} and {b} "
                f"has {listing(other.hypotheses)}. Name them alike, with a dict."
            )
        first, second = ({x.meanings[n]: n for n in x.hypotheses} for x in (one, other))
        twins = [(name, second[meaning]) for meaning, name in first.items() if meaning in second]
        swapped = [(name, twin) for name, twin in twins if name != twin]
        # Under names that the user chose, a reversed scale may well swap two texts.
        if swapped and all(name == f"H{k}" for k, name in enumerate(one.hypotheses, start=1)):
            raise HypothesisError(
                f"{swapped[0][0]} of {a} is {swapped[0][1]} of {b}. Put the hypotheses in "
                "the same order, or name them with a dict."
            )
    return studies


def _joined(name: str, before: Row | None, row: Row, weight: float) -> Row:
    """Multiply the Bayes factors. The masses of the latest study stay, and are not shown."""
    factor = _product(before.factor, row.factor) if before else row.factor
    if factor is None:
        raise ModelError(
            f"One study bounds the Bayes factor of {name} from above and another from below, which "
            "says nothing of their product. Evaluate them with their models and method='auto'."
        )
    rest = row.against_complement
    if before:
        rest = _product(before.against_complement, rest)
    return Row(row.text, row.evidence, factor, rest, weight)


def _product(one: Estimate | None, other: Estimate | None) -> Estimate | None:
    return one * other if one and other and one.bound * other.bound >= 0 else None


@dataclass(frozen=True, repr=False)
class Synthesis(Tabled):
    """The result of `synthesize`.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> studies = [bih.evaluate(bih.from_estimates({"b": b}, [[0.01]], 50), "b > 0") for b in (0.3, 0.0)]
    >>> bih.synthesize(studies).path.query("hypothesis == 'H1'").bf_u.round(2).tolist()
    [2.0, 2.0]
    """

    steps: Mapping[str, Findings]

    @property
    def notes(self) -> list[str]:
        """What the reader should know."""
        rows = self._joint.rows
        notes = [
            "This is the support for a hypothesis holding in every study, not a pooled effect."
        ]
        if COMPLEMENT not in rows:
            notes.append("Hc is left out, since some study has none.")
        if any(row.factor.bound for row in rows.values()):
            notes.append("Where a study gives only a bound, so does the synthesis.")
        return notes

    @property
    def _joint(self) -> Findings:
        return list(self.steps.values())[-1]

    @property
    def table(self) -> pd.DataFrame:
        """The joint Bayes factors and posterior probabilities, in the columns of `Evaluation`."""
        return pd.DataFrame(self._joint.columns(), list(self._joint.rows))

    @property
    def path(self) -> pd.DataFrame:
        """The same after each ``study``, together with those before it."""
        frames = (step.tidy(study=study) for study, step in self.steps.items())
        return pd.concat(frames, ignore_index=True)

    @property
    def verdict(self) -> str:
        """The conclusion from all studies in words, with every reservation about it."""
        return verdict(self._joint)

    @property
    def supported(self) -> str | None:
        """The name of the hypothesis that the studies support together, or None if they do not decide."""
        return supported(self._joint)

    @property
    def summary(self) -> str:
        """The `verdict`."""
        return self.verdict

    @property
    def _data(self) -> list[str]:
        return [f"{study}: {findings.data}." for study, findings in self.steps.items()]

    @property
    def _shown(self) -> pd.DataFrame:
        steps = {f"Up to {name}": step for name, step in self.steps.items()}
        cells = factor_cells(steps, UNCONSTRAINED)
        shares = [self._joint.probabilities["pmp_u"][name] for name in cells.columns]
        cells.loc["Joint P (with Hu)"] = [numbers.probability(share) for share in shares]
        return cells

    def plot(
        self, against: Literal["Hu", "complement", "rival"] = "Hu", ax: UserAxes = None
    ) -> Plot:
        """Draw the joint probabilities and evidence after each study; return the `PlotCollection`."""
        names, steps = self._joint.hypotheses, list(self.steps.values())
        Threshold(1, against).require_rival(len(names))
        collection, axes = canvas(2, (max(10.5, 4 + 0.6 * len(steps)), 4.6), ax)
        for k, name in enumerate(names):
            axes[0].plot(
                [step.probabilities["pmp_u"][name].value for step in steps],
                clip_on=False,
                **look(k),
            )
        axes[0].set(ylim=(0, 1), ylabel="Posterior probability, with Hu")
        draw_paths([(axes[1], dict(enumerate(steps)), True)], against)
        for axis in axes:
            ticks = [label(name, 18, 2) for name in self.steps]
            axis.set_xticks(range(len(steps)), ticks, fontsize="small", rotation=50, ha="right")
            axis.set_xlabel("All studies up to this one")
        return collection
