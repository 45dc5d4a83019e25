"""What a result says, in sentences that can be taken at face value. `decision.py` decides it."""

import math
import re
from collections.abc import Iterator

from bih_pymc.errors import joined
from bih_pymc.probability.estimate import Bound, Estimate
from bih_pymc.results import decision, numbers
from bih_pymc.results.decision import WEAK, may_beat_unconstrained, ranked, strength
from bih_pymc.results.findings import Findings, Row

_ADVICE = ", so check it with sensitivity()"
_NEXT_TO_NOTHING = math.log(1.1)
"""Such a Bayes factor moves even odds by only two percentage points."""
_NOMINAL = 0.05
"""The p-value at which a 95% interval excludes an equality."""
_MOST_RESERVATIONS = 3
"""More would bury the conclusion. They go to the hypotheses with the largest Bayes factors."""


def quoted(name: str) -> str:
    """Set a hypothesis's name off from a sentence, unless it is one such as H1 or Hu."""
    return name if re.fullmatch(r"H(\d+|u|c)", name) else f"'{name}'"


def in_study(study: str, caveat: str) -> str:
    """Restate one study's caveat for the verdict of a synthesis."""
    return f"In {study}: {caveat.removeprefix('But ')}"


def verdict(findings: Findings) -> str:
    """Return the conclusion in one piece."""
    return " ".join(filter(None, [*conclusion(findings), *doubts(findings, _ADVICE)]))


def conclusion(findings: Findings) -> tuple[str, str]:
    """Say what the data support and, apart from that, by which Bayes factors."""
    if name := decision.supported(findings):
        return _support(findings, name)
    if decision.has_no_meaning(findings):
        reason = "they take each effect to be one number"
        if any(check.consequence for check in findings.checks):
            reason = "they rest on an assumption that the data do not bear out"
        return f"The Bayes factors do not decide, since {reason}.", ""
    names = ranked(findings)
    best, *others = map(quoted, names)
    rows = [findings.rows[name] for name in names]
    row, factors = rows[0], [each.factor for each in rows]
    if all(_is_within(each, _NEXT_TO_NOTHING) for each in (*map(strength, rows), *factors)):
        return f"The data say next to nothing about {'these hypotheses' if others else best}.", ""
    if not any(map(may_beat_unconstrained, factors)):
        is_close = _is_within(strength(row), WEAK) and _is_within(row.factor, WEAK)
        if not others:
            hedge = ", but count only weakly against it" if is_close else ""
            return f"The data do not support {best}{hedge}.", _amounts(findings, names[0])
        hedge = f", but count only weakly against {best}" if is_close else ""
        none = "No hypothesis beats Hu, the unconstrained model: the data support none of them"
        return f"{none}{hedge}.", ""
    if row.factor.bound == Bound.BELOW or any(each.bound == Bound.ABOVE for each in factors[1:]):
        told = "A Bayes factor is known only as a bound, so the best hypothesis cannot be named."
        return told, ""
    return _indecision(findings, names[0])


def _is_within(factor: Estimate, limit: float) -> bool:
    return abs(factor.log_value) < limit and not factor.bound


def _support(findings: Findings, name: str) -> tuple[str, str]:
    """Name the supported hypothesis, what it implies, and any narrower one that is left open."""
    others = [other for other in findings.hypotheses if other != name]
    is_ahead = others and all(decision.beats(findings, name, other) for other in others)
    sentences = [f"The data support {quoted(name)}{' most' if is_ahead else ''}."]
    implied = [x for x in decision.wider(findings, name) if not decision.is_barred(findings, x)]
    if implied:
        holding = "both" if len(implied) == 1 else "all of them"
        sentences.append(f"It implies {joined(map(quoted, implied))}, so {holding} hold.")
    unsettled = [
        quoted(inner)
        for inner in decision.narrower(findings, name)
        if not (decision.beats(findings, name, inner) or decision.is_barred(findings, inner))
    ]
    if unsettled:
        verb = "holds" if len(unsettled) == 1 else "hold"
        sentences.append(f"They leave open whether the narrower {joined(unsettled)} {verb} too.")
    amounts = [_amounts(findings, name), *(_own_strength(findings, x) for x in implied[:1])]
    return " ".join(sentences), " ".join(filter(None, amounts))


def _indecision(findings: Findings, name: str) -> tuple[str, str]:
    """Say why the hypothesis with the largest Bayes factor is not supported, although it beats Hu."""
    best, row, amounts = quoted(name), findings.rows[name], _amounts(findings, name)
    if decision.is_barred(findings, name):
        return f"The data do not decide. {_reservation(findings, name)}", amounts
    if strength(row).bound == Bound.BELOW or strength(row).log_value < 0:
        return f"The data do not decide between {best} and its complement.", amounts
    weakly = ", but only weakly" if strength(row).log_value < WEAK else ""
    close = [x for x in decision.rivals(findings, name) if not decision.beats(findings, name, x)]
    if close:
        rival, factor = quoted(close[0]), findings.rows[close[0]].factor
        # An order at its ceiling can lose a close call, and still be all but certain.
        amounts = f"{amounts} {_own_strength(findings, close[0])}".rstrip()
        is_level = decision.is_tie(row.factor, factor) or _is_within(
            row.factor / factor, _NEXT_TO_NOTHING
        )
        if not is_level:
            told = (
                f"The data favour {best} over {rival} only weakly, and do not decide between them."
            )
        elif decision.is_barred(findings, close[0]):
            told = f"The data do not decide between {best} and {rival}."
        else:
            told = f"The data support {best} and {rival} most, and about equally{weakly}."
        return told, amounts
    if weakly:
        most = " most" if len(findings.hypotheses) > 1 else ""
        return f"The data support {best}{most}{weakly}. That is too little to decide.", amounts
    outer = joined(map(quoted, decision.wider(findings, name)))
    told = f"The data favour {best}, but do not decide whether it adds to the wider {outer}."
    return told, amounts


def next_best(findings: Findings, name: str) -> str | None:
    """Return the hypothesis that one is compared with: its best rival, or else the best that it beats."""
    beaten = [other for other in ranked(findings) if decision.beats(findings, name, other)]
    candidates = {*decision.rivals(findings, name), *beaten}
    return next((other for other in ranked(findings) if other in candidates), None)


def _amounts(findings: Findings, name: str) -> str:
    """List a row's Bayes factors. That against Hu comes last, since it may be at its ceiling."""
    row, amounts = findings.rows[name], []
    if (other := next_best(findings, name)) and (lead := findings.factor(name, other)):
        amounts.append(f"{numbers.value(lead, 3)} against {quoted(other)}")
    if _has_complement(row):
        amounts.append(f"{numbers.value(row.against_complement, 3)} against its complement")
    amounts.append(f"{numbers.value(row.factor, 3)} against Hu, the unconstrained model")
    if len(findings.hypotheses) == 1 and not row.scrutiny.intervals:
        return f"Its Bayes factor is {joined(amounts)}."
    return f"The Bayes factor of {quoted(name)} is {joined(amounts)}."


def _has_complement(row: Row) -> bool:
    return row.against_complement is not None and not row.evidence.has_equality


def _own_strength(findings: Findings, name: str) -> str:
    if not _has_complement(row := findings.rows[name]):
        return ""
    amount = numbers.value(row.against_complement, 3)
    return f"That of {quoted(name)} is {amount} against its own complement."


def reservations(findings: Findings) -> list[str]:
    """Say of the hypotheses that beat Hu and are barred why the data do not establish them."""
    return [_reservation(findings, name) for name in _barred(findings)]


def _barred(findings: Findings) -> list[str]:
    """Return those that a reader could take for supported. Of those that lost, only a range needs a word."""
    winner = decision.supported(findings)
    return [
        name
        for name in ranked(findings)
        if may_beat_unconstrained(findings.rows[name].factor)
        and decision.is_barred(findings, name)
        and not (
            winner
            and not findings.rows[name].scrutiny.is_improbable_range
            and decision.beats(findings, winner, name)
        )
    ][:_MOST_RESERVATIONS]


def _reservation(findings: Findings, name: str) -> str:
    gains = f"{quoted(name)} gains from the data, but"
    if part := decision.contradicted_part(findings, name):
        scrutiny = findings.rows[part].scrutiny
        what = "it" if part == name else f"{quoted(part)}, which it implies"
        p_value = "p < 0.001" if scrutiny.p_value < 0.001 else f"p = {scrutiny.p_value:.3f}"
        if scrutiny.studies > 1:
            return f"{gains} the studies' estimates together contradict {what} ({p_value})."
        test = "a joint test of the estimates" if len(scrutiny.ties) > 1 else "the estimate"
        return f"{gains} {test} contradicts {what} ({p_value})."
    scrutiny = findings.rows[name].scrutiny
    if scrutiny.reversed_part and not scrutiny.is_improbable_range:
        return f"{gains} the estimates contradict its part {scrutiny.reversed_part}."
    if not scrutiny.is_improbable_range:
        return f"{gains} they bear out only its equalities, and not its inequalities."
    # Rounded down, so that less than half never reads as 0.50.
    share = numbers.from_log(math.log(max(scrutiny.range_share, 1e-300)), 2, Bound.ABOVE)
    if scrutiny.studies > 1:
        return f"{gains} the posterior probability that it holds in every study is only {share}."
    intervals = "".join(f" The 95% interval of {each}." for each in scrutiny.intervals)
    return f"{gains} its range holds only {share} of the posterior.{intervals}"


def doubts(findings: Findings, advice: str = "") -> Iterator[str]:
    """Add to the `conclusion` what was left out, what misfits, and what wins against the estimates."""
    told = conclusion(findings)[0]
    yield from (each for each in reservations(findings) if each not in told)
    for name in findings.refused:
        yield f"{quoted(name)} could not be computed and takes no part in this comparison."
    yield from findings.caveats
    if excluded := _excluded(findings):
        has_turned = any(caveat.startswith("But ") for caveat in findings.caveats)
        yield f"{'Moreover,' if has_turned or _barred(findings) else 'But'} {excluded}."
    contradicted = [x for x in _barred(findings) if decision.contradicted_part(findings, x)]
    best = findings.rows[decision.leading(findings)].scrutiny
    is_doubtful = best.studies > 1 and best.p_value < _NOMINAL and not best.is_contradicted
    if is_doubtful:
        name = quoted(decision.leading(findings))
        yield f"But the studies' estimates together speak against {name} (p = {best.p_value:.3f})."
    if is_doubtful or any(findings.rows[name].scrutiny.studies > 1 for name in contradicted):
        yield "Each small study favours an equality. To pool their effects, use meta_analysis()."
    elif excluded or contradicted:
        yield f"An effect that is small beside the prior's width favours the equality{advice}."


def _excluded(findings: Findings) -> str:
    """Name in one clause the hypotheses that beat Hu although an interval speaks against them."""
    winners: dict[str, list[str]] = {}
    for name in ranked(findings):
        if doubt := findings.rows[name].doubt:
            winners.setdefault(doubt, []).append(quoted(name))
    if not winners:
        return ""
    (doubt, names), *others = winners.items()
    verb = "beat" if len(names) > 1 else "beats"
    first = f"{joined(names)} {verb} Hu although the 95% interval of {doubt}"
    later = (
        f"so {'do' if len(names) > 1 else 'does'} {joined(names)} although that of {doubt}"
        for doubt, names in others
    )
    return ", and ".join([first, *later])
