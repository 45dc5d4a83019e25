"""A result as a paragraph and tables for a paper."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bih_pymc.errors import joined
from bih_pymc.hypotheses import COMPLEMENT, UNCONSTRAINED
from bih_pymc.probability.estimate import Estimate
from bih_pymc.results import numbers
from bih_pymc.results.checks import adjustments
from bih_pymc.results.decision import leading
from bih_pymc.results.display import cells_of
from bih_pymc.results.estimates import Interval, estimate_cells
from bih_pymc.results.findings import Findings
from bih_pymc.results.markup import Document, Table
from bih_pymc.results.verdict import conclusion, doubts, next_best, quoted

_LONGEST_PRIOR = 400
"""A longer one would swamp the paragraph, and stands after the tables."""
_COLON = r"[\[ ]:[,\]]"
_NOTATION = {
    r"\{|(?<!\w)\([^()]*,": "A constraint on a bracketed list holds for each of its members.",
    _COLON: "A colon in an index stands for each of its labels in turn.",
    r"\bcohens_d\(": "cohens_d(a, b) is a - b over the SD of a single score.",
    r"&": "The sign & joins constraints that all hold.",
}
"""What a reader who does not know the hypothesis language needs to be told."""


def paper(findings: Findings, estimates: Sequence[Interval], format: str) -> str:
    """Return the paragraph, the tables of the evidence and of the estimates, and the references."""
    texts = ["Hypothesis", *(row.text for row in findings.rows.values())]
    cells = [[row[0], text, *row[1:]] for row, text in zip(cells_of(findings), texts, strict=True)]
    paragraph = [
        *_setting(findings),
        *findings.exclusions,
        *_evidence(findings),
        largest_error(findings.factors),
    ]
    notes = [*_key(findings), *(note for note in findings.notes if note not in findings.exclusions)]
    caption = "Bayes factors and posterior probabilities of the hypotheses"
    tables = [Table(caption, cells, " ".join(notes), has_texts=True)]
    if estimates:
        rows, note = estimate_cells(estimates)
        if not findings.prior_gives_estimates:
            note += (
                " They rest on the model's encompassing prior, not on that of the Bayes factors."
            )
        tables.append(Table("Estimates", rows, note))
    appendices = {"Prior": f"{findings.prior}."} if len(findings.prior) > _LONGEST_PRIOR else {}
    references = sorted({*findings.references, *_of_checks(findings)})
    return Document(" ".join(paragraph), tables, appendices, references).written(format)


def introduction(findings: Findings, prior: str = "") -> Iterator[str]:
    """State the hypotheses, and explain their notation and that of a prior."""
    stated = "; ".join(f"{name}: {findings.rows[name].text}" for name in findings.hypotheses)
    count = len(findings.hypotheses)
    yield (
        f"We evaluated {f'{count} informative hypotheses' if count > 1 else 'one hypothesis'} "
        f"({stated}) with bih_pymc {findings.release}."
    )
    written = " ".join([stated, *findings.definitions.values(), *re.findall(_COLON, prior)])
    yield from (meaning for sign, meaning in _NOTATION.items() if re.search(sign, written))
    if findings.definitions:
        meanings = (f"{name} stands for {text}" for name, text in findings.definitions.items())
        yield f"Here {'; '.join(meanings)}."


def cited(references: Iterable[str]) -> str:
    """Return the authors and the year of some references."""
    citations = (x.partition(").")[0].replace(" (", ", ") for x in sorted(references))
    return "; ".join(dict.fromkeys(citations))


def _of_checks(findings: Findings) -> set[str]:
    return {reference for each in findings.checks if each.weight for reference in each.references}


def _setting(findings: Findings) -> Iterator[str]:
    yield from introduction(findings, findings.prior)
    yield (
        "Each Bayes factor against the unconstrained model is the posterior mass of the constraints "
        f"over their prior mass ({cited(findings.references)})."
    )
    if findings.design:
        yield f"The model described {findings.design}."
    if told := adjustments([replace(each, fuller_model="") for each in findings.checks]):
        yield f"{told.removesuffix('.')} ({cited(_of_checks(findings))})."
    if len(findings.prior) > _LONGEST_PRIOR:
        yield "The prior of the unconstrained model Hu is stated under 'Prior'."
    else:
        yield f"The prior of the unconstrained model Hu was: {findings.prior}."
    yield f"The sample size was {findings.sample}."


def _evidence(findings: Findings) -> Iterator[str]:
    best, rows = leading(findings), findings.rows
    yield conclusion(findings)[0]
    rivals = {"Hu": findings.factor(best, UNCONSTRAINED)}
    if not rows[best].evidence.has_equality:
        rivals["its own complement"] = rows[best].evidence.against_complement
    if other := next_best(findings, best):
        rivals[quoted(other)] = findings.factor(best, other)
    listed = joined(f"{_worded(x)} against {rival}" for rival, x in rivals.items() if x)
    yield f"The Bayes factor of {quoted(best)} was {listed}."
    share = numbers.probability(findings.probabilities["pmp_u"][best])
    weights = ", ".join(f"{rows[name].weight:g}" for name in findings.probabilities["pmp_u"])
    given = "equal prior weights" if findings.has_equal_weights else f"the prior weights {weights}"
    names = ", ".join(map(quoted, findings.hypotheses))
    yield f"Among {names} and Hu, with {given}, its posterior probability was {share}."
    yield from doubts(findings)


def _worded(factor: Estimate) -> str:
    return numbers.with_error(factor).replace("> ", "above ").replace("< ", "below ")


def largest_error(factors: Iterable[Estimate]) -> str:
    """Say how large the Monte Carlo error of a table's Bayes factors is at most."""
    known = [factor for factor in factors if not factor.bound]
    if largest := numbers.error(max(known, key=lambda factor: factor.mcse, default=None)):
        return f"The Monte Carlo standard error (±) of a Bayes factor in the table was at most {largest}."
    return "The Monte Carlo error was below 0.01% for each Bayes factor that is given as a value."


def _key(findings: Findings) -> Iterator[str]:
    densities = any(row.evidence.has_equality for row in findings.rows.values())
    yield "Fit and complexity are the posterior and the prior mass of the constraints."
    if densities:
        yield "With an equality they are not probabilities, and only their ratio has a meaning."
    yield (
        "BF vs Hu is the Bayes factor of the row's hypothesis against Hu, the unconstrained model, and "
        "BF vs rest that against its own complement."
    )
    among = "Hu, or Hc, which says that none of them holds" if COMPLEMENT in findings.rows else "Hu"
    yield f"P is the posterior probability among the hypotheses and {among}."
