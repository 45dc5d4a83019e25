"""What to write here for those parts of a formula in R, patsy or Bambi that we spell otherwise."""

import re

_TRIALS = "Write 'successes ~ ...' with family='binomial' and trials=, the column of all trials."
_EVENTS = "Write 'time ~ ...' with family='cox' and event=, the column that marks the events."
_CLUSTERS = "For effects that vary between clusters, write (1 | cluster) in multilevel()."
_SPLINES = "For a curve, write bs(x, df=4) or poly(x, 2)."
_CODING = "Write C(g), C(g, Treatment('level')) or C(g, Sum)."

CALLS = {
    **dict.fromkeys(["cbind", "p", "prop", "proportion"], _TRIALS),
    **dict.fromkeys(["Surv", "censored"], _EVENTS),
    **dict.fromkeys(["Error", "cluster", "frailty"], _CLUSTERS),
    **dict.fromkeys(["s", "ns", "cr", "rcs", "pspline"], _SPLINES),
    "offset": (
        "For counts, offset(log(t)) is exposure='t': name the column before its logarithm is taken. "
        "For a normal outcome, subtract the offset, as in I(y - t) ~ x."
    ),
    "strata": "In a Cox model, name the column in strata=.",
    "ordered": "For levels in an order, write C(g, levels=['low', 'mid', 'high']).",
    "interaction": "Write a:b, or a * b.",
}
"""The advice for each function that a formula does not have."""

_SYNTAX = {
    r"\|\s*trials\(": _TRIALS,
    r"\|\s*cens\(": _EVENTS,
    r"~(.*[-+(*:])?\s*\.\s*($|[-+)^*:])": "List the predictors, since '.' is not expanded.",
    r"%in%": "For nested terms, write a/b. For a choice of labels, write I(g.isin(['a', 'b'])).",
    r"!(?!=)": "For 'not', write ~ in place of !.",
    r"&&": "Write & in place of &&.",
    r"\$": "Name a column without its frame.",
    r"\bas\.(numeric|integer|double)\(": "Convert the column first, with pandas.to_numeric.",
    r"\bC\([^(),]*,\s*(contrast\s*=\s*)?(contr\.\w+|Poly|Helmert|Diff)\b": _CODING,
}


def advice_on(text: str) -> str:
    """Return a sentence, after a space, on some text that cannot be read; nothing if we have none."""
    found = (advice for pattern, advice in _SYNTAX.items() if re.search(pattern, text))
    return next((f" {advice}" for advice in found), "")
