"""What a file of release 0.1.0 did not store: its exclusions, and the `Scrutiny` of its hypotheses.

Such a file has no model to read the hypotheses against. But it has their text, their fit, a note on
which are nested, and the posterior mean and SD of each contrast. Those give all but the covariances of a
joint test, in whose place stands Bonferroni's correction.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from bih_pymc.results.decision import may_beat_unconstrained
from bih_pymc.results.estimates import Interval, written_interval
from bih_pymc.results.findings import Findings, Row
from bih_pymc.results.scrutiny import NARROW_BOUND, Scrutiny, Tie

_NESTING_NOTE = "The hypotheses need not exclude each other"
_LABEL = re.compile(r"\[[^\[\]]*\]|`[^`]*`")
_NUMBER = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+)(e[-+]?\d+)?(?![\w.])")
_RELATION = re.compile(r"\s*(==?|[<>]=?|~)\s*")


def with_exclusions(findings: Findings) -> Findings:
    """Find the notes on dropped rows, by the word with which that release began them."""
    return replace(findings, exclusions=tuple(x for x in findings.notes if x.startswith("Dropped")))


def with_scrutiny(findings: Findings, intervals: Sequence[Interval]) -> Findings:
    """Fill in each hypothesis's scrutiny, given the unconstrained estimates."""
    known = {each.name: each for each in intervals if 0 < each.sd < math.inf}
    rows = dict(findings.rows)
    for name in findings.hypotheses:
        row = rows[name]
        probability, complexity = row.probabilities
        ties = tuple(_ties(row, findings, known))
        scrutiny = Scrutiny(
            _implied(name, findings),
            probability,
            ties=ties,
            p_value=min([1.0, *(len(ties) * tie.p_value for tie in ties)]),
        )
        if not row.evidence.has_equality and _is_range(row.text, complexity):
            scrutiny = replace(scrutiny, range_share=probability, intervals=_intervals(row, known))
        rows[name] = replace(row, scrutiny=scrutiny)
    return replace(findings, rows=rows)


def _implied(name: str, findings: Findings) -> tuple[str, ...]:
    note = next((each for each in findings.notes if each.startswith(_NESTING_NOTE)), "")
    claims = note.partition(": ")[2].rpartition(". Their Bayes")[0].split("; ")
    wordings = "{0} is nested in {1}", "{0} and {1} are the same", "{1} and {0} are the same"
    return tuple(
        other
        for other in findings.hypotheses
        if any(wording.format(name, other) in claims for wording in wordings)
    )


def _is_range(text: str, complexity: float) -> bool:
    """Return whether inequalities without `~` are one narrow bound, or several with a number but 0."""
    bare = _LABEL.sub("", text)
    if "~" in bare:
        return False
    if len(_RELATION.findall(bare)) == 1 and not re.search(r"[{:|]|\babs\(", text):
        return complexity < NARROW_BOUND and ("," not in bare or bool(_NUMBER.search(bare)))
    return any(float(number[0]) for number in _NUMBER.finditer(bare))


def _comparisons(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield the left side, the relation's first sign and the right side of each comparison."""
    for chain in re.split(r"&|\band\b", text):
        words = _RELATION.split(chain.strip())
        for k in range(1, len(words), 2):
            yield words[k - 1], words[k][0], words[k + 1]


def _contrast(
    left: str, right: str, known: Mapping[str, Interval]
) -> tuple[Interval, float] | None:
    """Return the saved estimate of what a comparison is about, and the value that it is compared with."""
    for name in (f"{left} - {right}", f"{right} - {left}"):
        if name in known:
            return known[name], 0.0
    for side, other in ((left, right), (right, left)):
        if _NUMBER.fullmatch(other.removeprefix("-")):
            for name in (side, f"beta[{side}]", f"mu[{side}]"):
                if name in known:
                    return known[name], float(other)
    return None


def _ties(row: Row, findings: Findings, known: Mapping[str, Interval]) -> Iterator[Tie]:
    for left, relation, right in _comparisons(row.text):
        if relation != "=" or not (found := _contrast(left, right, known)):
            continue
        each, value = found
        # The file has a doubt for any winner that an interval excludes, but for one such as `sd = 0`.
        is_excluded = not each.lower <= value <= each.upper
        if is_excluded and may_beat_unconstrained(row.factor) and not row.doubt:
            continue
        direction = _direction(each, findings, known)
        yield Tie(each.name, each.median, each.sd, value, value, direction)


def _direction(contrast: Interval, findings: Findings, known: Mapping[str, Interval]) -> int:
    """Return whether the first hypothesis by name that has a view expects a contrast high or low."""
    for name in sorted(findings.hypotheses):
        votes = 0
        for left, relation, right in _comparisons(findings.rows[name].text):
            found = _contrast(left, right, known)
            if relation in "<>" and found and found[0] is contrast:
                is_turned = contrast.name in (right, f"beta[{right}]", f"mu[{right}]")
                is_turned |= contrast.name == f"{right} - {left}"
                votes += 1 if (relation == ">") != is_turned else -1
        if votes:
            return 1 if votes > 0 else -1
    return 0


def _intervals(row: Row, known: Mapping[str, Interval]) -> tuple[str, ...]:
    """Give the interval of a range's first contrast. That of an absolute value has no sign."""
    for left, _, right in _comparisons(row.text):
        if found := _contrast(left, right, known):
            return (written_interval(found[0].name, found[0].lower, found[0].upper),)
    return ()
