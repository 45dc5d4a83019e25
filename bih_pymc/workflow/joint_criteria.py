"""Order-restricted information criteria over several studies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from bih_pymc.errors import ModelError, listing
from bih_pymc.results.criteria import Goric, Score
from bih_pymc.results.verdict import in_study
from bih_pymc.workflow.joint_scrutiny import joint_scrutiny

type Rule = Literal["added", "equal", "average"]

_RULES = {
    "added": "The studies' log likelihoods and penalties are added.",
    "equal": "The studies' log likelihoods are added, and their penalties averaged.",
    "average": "The studies' log likelihoods and penalties are averaged.",
}


def joint_criteria(studies: Mapping[str, Goric], rule: Rule) -> Goric:
    """Combine the criteria of some studies, and keep the result after each."""
    if rule not in _RULES:
        raise ModelError(f"rule must be one of {listing(_RULES)}, but it is {rule!r}.")
    if len(kinds := {study.kind for study in studies.values()}) > 1:
        raise ModelError(
            f"The studies need one kind of criterion, but have {listing(sorted(kinds))}."
        )
    results, steps = list(studies.values()), {}
    data = [line.replace("Data", name, 1) for name, each in studies.items() for line in each.data]
    notes = (
        _RULES[rule],
        "This is the support for a hypothesis holding in every study, not a pooled effect.",
        *(f"In {name}: {note}" for name, each in studies.items() for note in each.remarks),
    )
    for count, name in enumerate(studies, start=1):
        first, seen = results[0], results[:count]
        scores = _joined([each.scores for each in seen], rule)
        complements = _joined([each.complements for each in seen], rule)
        steps[name] = Goric(
            first.kind, first.hypotheses, scores, complements, first.meanings, tuple(data), notes
        )
    scrutiny = {x: joint_scrutiny([each.scrutiny[x] for each in results]) for x in first.hypotheses}
    caveats = (in_study(name, caveat) for name, each in studies.items() for caveat in each.caveats)
    last = list(steps.values())[-1]
    checks = tuple(x for each in studies.values() for x in each.assumptions if x.changes_meaning)
    return replace(last, earlier=steps, scrutiny=scrutiny, caveats=(*caveats,), assumptions=checks)


def _joined(studies: Sequence[Mapping[str, Score]], rule: Rule) -> dict[str, Score]:
    by_fit, by_penalty = (
        len(studies) if is_mean else 1 for is_mean in (rule == "average", rule != "added")
    )
    return {
        name: Score(
            sum(each[name].log_likelihood for each in studies) / by_fit,
            sum(each[name].penalty for each in studies) / by_penalty,
            math.hypot(*(each[name].mcse for each in studies)) / by_fit,
        )
        for name in studies[0]
        if all(name in each for each in studies)
    }
