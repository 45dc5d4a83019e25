"""What a result says of the assumptions that were checked."""

from collections.abc import Iterator, Sequence

import pandas as pd

from bih_pymc.assumptions.checks import CLEAR, AssumptionCheck, weight_of
from bih_pymc.errors import joined


def _has_failed(check: AssumptionCheck) -> bool:
    return bool(check.finding) and weight_of(check.p_value) != 0


def _without_adjustment(check: AssumptionCheck) -> str:
    if check.hypothesis:
        return f"{check.hypothesis} is left undecided"
    return "no winner is named" if check.changes_meaning else "none"


def checks_table(checks: Sequence[AssumptionCheck]) -> pd.DataFrame:
    """Return `Evaluation.checks`."""
    rows = [
        (
            each.assumption,
            each.p_value,
            each.finding if _has_failed(each) else "no sign of failure",
            each.weight,
            each.action or _without_adjustment(each),
            each.fuller_model if _has_failed(each) else "",
        )
        for each in checks
    ]
    columns = ["assumption", "p_value", "finding", "weight", "action", "fuller_model"]
    return pd.DataFrame(rows, columns=columns)


def adjustments(checks: Sequence[AssumptionCheck]) -> str:
    """Say in one line what the model was adjusted for, and how; nothing if it was not."""
    adjusted = sorted((each for each in checks if each.weight), key=lambda each: -each.weight)
    if not adjusted:
        return ""
    failed = [each for each in adjusted if _has_failed(each)]
    reason = joined(dict.fromkeys(each.finding for each in failed)) or "robust=True asks for it"
    # Of checks that share an adjustment, the first has the weight that counts.
    actions = {each.action.rpartition(" ")[2]: each.action for each in reversed(adjusted)}
    fuller = dict.fromkeys(each.fuller_model for each in failed if each.fuller_model)
    advice = f" For the fuller model, {joined(fuller)}." if fuller else ""
    return f"Since {reason}, {joined(reversed(actions.values()))}.{advice}"


def unmended(checks: Sequence[AssumptionCheck]) -> Iterator[str]:
    """Yield a caveat for each clear failure that no adjustment has mended."""
    for each in checks:
        advice = f" For the fuller model, {each.fuller_model}." if each.fuller_model else ""
        if each.consequence:
            yield f"But {each.finding}, and {each.consequence}."
        elif each.changes_meaning:
            yield f"But {each.finding}, so no one number describes that effect.{advice}"
        elif each.p_value < CLEAR and each.is_mendable and not each.weight:
            yield f"But {each.finding}, and the standard errors do not allow for that.{advice}"
