"""How R and statsmodels spell a family or an outcome, and what to write here."""

import re
from collections.abc import Iterable

from bih_pymc.data.outcome_lists import split_arguments
from bih_pymc.errors import ModelError, suggestion

_ADVICE = {
    "normal|gauss|gaussian|linear|ols|lm": "Write family='gaussian', which is the default.",
    "t|student|studentt|robust": "Write errors='t' and leave out family=.",
    "logit|logistic|binary|bernoulli": "Write family='bernoulli'.",
    "probit": "Write family='bernoulli' with link='probit'.",
    "binomial|binom": "Write family='binomial' with trials=, or 'bernoulli' for one trial a row.",
    "poisson": "Write family='poisson'.",
    r"negativebinomial\w?|negbin\w*|nbinom\w*|nb\d?|glmnb|quasipoisson": (
        "Write family='negativebinomial', which allows for overdispersion."
    ),
    "quasibinomial|betabinom\\w*": "Write family='beta_binomial' with trials=.",
    "ordinal|ordered|ordered(?:logit|logistic|probit|model)|polr|clm|ologit|oprobit|propodds": (
        "Write family='cumulative', with link='probit' if you want that."
    ),
    "coxph|cox|phreg|survival|surv": "For times to an event, write family='cox' with event= or censored=.",
    "weibull|exponential|survreg|aft": "Write family='weibull' with event= or censored=.",
    "multinomial|multinom|categorical|mnlogit|nominal|softmax": (
        "Write family='categorical' for unordered categories, or family='cumulative' for ordered ones."
    ),
    "gamma|lognormal|lnorm|inversegaussian|wald|tweedie": (
        "For a positive, skewed outcome, write family='gamma' or family='lognormal'."
    ),
    "beta|betareg|betamodel": "Write family='beta'.",
    r"zip|zinb|zeroinfl\w*": "Write family='zero_inflated_poisson' or 'zero_inflated_negativebinomial'.",
    r"hurdle\w*": "Fit such a model with Bambi, and pass that to evaluate().",
}
_CALL = re.compile(r"\s*(cbind|c|Surv)\s*\(((?:`[^`]*`|[^~`])*)\)\s*~(.*)", re.DOTALL)


def family_hint(family: object, known: Iterable[str]) -> str:
    """Say what to write for a family that is not known, such as a statsmodels object or R's name."""
    name = family if isinstance(family, str) else getattr(family, "__name__", type(family).__name__)
    letters = re.sub(r"\(.*|[\W_]", "", name.casefold())
    for pattern, advice in _ADVICE.items():
        if re.fullmatch(pattern, letters):
            return advice
    return suggestion(str(family), known)


def require_own_outcome(formula: object, family: object) -> None:
    """Refuse R's `Surv(time, status)` and `cbind(successes, failures)`, and give the call to write."""
    if not isinstance(formula, str) or not (match := _CALL.fullmatch(formula)):
        return
    call, parts, terms = match[1], split_arguments(match[2]), match[3].strip()
    if call == "Surv":
        raise ModelError(f"A formula has no Surv(). {_for_survival(parts, terms)}")
    if len(parts) != 2:
        return
    successes, failures = parts
    total, _, taken = (each.strip() for each in failures.rpartition("-"))
    is_difference = call == "cbind" and bool(total) and taken == successes
    if is_difference or "binomial" in str(family).casefold() or family == "bernoulli":
        trials = total if total.isdigit() else repr(total.strip("`"))
        if not is_difference:
            trials = f"'n', after adding a column n that holds {successes} + {failures}"
        raise ModelError(
            f"For successes out of trials, write '{successes} ~ {terms}' with family='binomial' "
            f"and trials={trials}."
        )


def _for_survival(parts: list[str], terms: str) -> str:
    parts = [re.sub(r"^\w+\s*=(?!=)\s*", "", part) for part in parts]
    if len(parts) > 3:
        return "Only right censoring is supported, with event= and any entry=."
    entry = f", and entry={parts.pop(0).strip('`')!r}" if len(parts) == 3 else ""
    time, *status = parts
    column, _, label = (each.strip(" `") for each in "".join(status).partition("=="))
    if negated := re.fullmatch(r"(?:1\s*-|!)\s*`?(.+)", column):
        marks = f"censored={negated[1]!r}"
    elif column:
        marks = f"event={column!r}" + (f", success={label}" if label else "")
    else:
        marks = "event=, a column that is 1 in every row"
    return f"Write '{time} ~ {terms}' with family='cox' and {marks}{entry}."
