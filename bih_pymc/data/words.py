"""Every list of words by which a label or a column's name is recognised.

Words are weak evidence, and no list knows every language. So a word alone only ever leads to a
question, and rows are left out only where arithmetic confirms it. The exception is `NO_AND_YES`.
"""

import re
from dataclasses import dataclass
from functools import cached_property


def words_of(label: object) -> str:
    """Return a label as lower-case words with single spaces, so that `isCensored` is `is censored`."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(label)).casefold()
    text = re.sub(r"['\N{RIGHT SINGLE QUOTATION MARK}]", "", text)
    return " ".join(re.sub(r"[!-/:-@\[-`{-~]", " ", text).split())


@dataclass(frozen=True)
class Words:
    """Regular expressions for labels as `words_of` spells them."""

    anywhere: str = "(?!)"
    """Whole words that count wherever they stand in a label."""
    alone: str = "(?!)"
    """Words that count only as the whole label: `all` is a total, but `not at all` is an answer."""

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(rf"\b(?:{self.anywhere})\b|^\W*(?:{self.alone})\W*$")

    def __contains__(self, label: object) -> bool:
        return isinstance(label, str) and bool(self._pattern.search(words_of(label)))


# Labels of outcomes.
NO_AND_YES = (("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"))
"""The only pairs of labels, in lower case, of which the second is the success without being asked."""
WRONG_AND_RIGHT = (
    ("incorrect", "correct"),
    ("wrong", "right"),
    ("wrong", "correct"),
    ("fail", "pass"),
    ("disagree", "agree"),
    ("absent", "present"),
    ("negative", "positive"),
    ("-", "+"),
)
"""Further such pairs for the items of a test."""
UNKNOWN = Words(
    r"unknown|missing|(?:do ?nt|do not) know|not (?:known|stated|reported|recorded|assessed)|no data"
    r"|unbekannt|inconnu|desconocido|onbekend",
    r"(?:\d+ )?(?:n ?a|unk)",
)
NO_ANSWER = Words(
    r"(?:do ?nt|do not|does ?nt|does not) (?:apply|remember)|(?:can ?no?t|cant) (?:say|choose|tell)"
    r"|not (?:applicable|sure|answered|asked|evaluable)|no (?:answer|opinion)|(?:prefer|rather) not"
    r"|dk|refused|weiss (?:ich )?nicht|keine (?:angabe|ahnung)|ne sai[st] pas|sans (?:opinion|réponse)"
    r"|no sabe|no contesta|não sabe|weet (?:ik )?niet",
    r"(?:\d+ )?(?:unsure|undecided|other|declined|skipped|nsp|no sé|non so|vet ikke|vet ej)",
)
DEATH = Words(alone=r"dead|died|dies|deaths?|deceased|expired|tot|(?:ge|ver)storben|mort|décédé")
UNIT = Words(r"(?:second|minute|hour|day|week|month|year|time)s?|per|[mk]?g|m?l|[ckm]?m")
"""After a number, one of these makes it an amount, which says nothing of the label's rank."""
SCALES = (
    "strongly disagree, disagree, somewhat disagree|slightly disagree,"
    " neutral|neither|neither agree nor disagree, somewhat agree|slightly agree, agree,"
    " strongly agree",
    "very dissatisfied, dissatisfied, neutral, satisfied, very satisfied",
    "very unlikely, unlikely, neutral, likely, very likely",
    "never, rarely|seldom, occasionally|sometimes, frequently|often|usually, very often, always",
    "very bad|very poor, bad|poor, average|fair|ok, good, very good, excellent",
    "absent|none|normal, very low, low|mild|slight|small, intermediate|medium|middle|moderate,"
    " high|large|marked|severe|strong, very high|very severe",
    "much worse, worse, same|no change|unchanged, better|improved, much better|much improved",
    "negative, neutral, positive",
    "no, maybe, yes",
)
"""Common answers from the lowest to the highest. Those between two commas share a rank."""

# Labels of rows that are no observations.
TOTAL = Words(
    r"(?:sub ?|grand)?tota(?:l[eist]?|al|ux)|sum|summ?[ae]|somm[ae]|overall|(?:ins)?gesamt\w*"
    r"|yhteensä|razem|ogółem|celkem|spolu|összesen|ukupno|skupaj|kokku|toplam|jumlah|tổng|σύνολο"
    r"|итого|всего|всього|разом|المجموع|\w*(?:合計|合计|总计|總計|小計|합계|총계)\w*",
    r"all(?: groups)?|alle|both|pooled|combined|margins?|zusammen|ensemble|todos|som|soma"
    r"|samlet|i alt|計|कुल|รวม|\N{GREEK SMALL LETTER SIGMA}|∑",
)
MEAN = Words(r"means?|average|avg|mittelwert|moyenne|gemiddelde|m[eé]dia|promedio")
POOLED = Words(
    r"(?:re|fe|ee|ce) model|(?:random|fixed|common|equal) effects?|pooled|combined|summary"
    r"|all (?:studies|trials)|meta analysis|prediction interval|weighted (?:mean|average)",
    r"random|fixed|re|fe|mean|average",
)
DEGREE = Words(r"none|neither|some|partial|part")
"""Beside one of these, `all` and `total` are answers."""

# Names of columns.
FREQUENCY = Words(alone=r"freqs?|fr[eé](?:qu|cu|kv)en\w+|häufigkeit|effectifs?|f(?:req)? ?weights?")
_PEOPLE = "obs|people|persons?|patients?|cases?|subjects?"
COUNT = Words(
    r"freqs?|anzahl|aantal",
    rf"n|nn|(?:(?:{_PEOPLE}|cell|total) )?counts?|(?:n|num|number|count)(?: of)? ?(?:{_PEOPLE})",
)
OF_PERSON = Words(r"(?:age|id|year|score|subject|patient|participant|time|rt)$")
"""Numbers that describe one person, and so count nobody."""
TIME = Words(r"time|date|year|yr|month|week|day|quarter|period|wave|trend", r"t")
"""Predictors that say when a row was observed. Plurals such as `years` are more often durations."""
PERSON = Words(
    r"\d*(?:p?id|subj(?:ect)?|patient|participant|person|respondent|client|pupil|student|child"
    r"|(?:first|last|sur)?name|e?mail|mrn)s?(?:id|nr|no)?\d*"
)
IMPUTATION = Words(r"imputations?|imp(?:num|no|nr|id)?", r"mi m|mj")
CENSORING = Words(
    r"(?!un|li|in|census)\w*(?:cens|cnsr|zensi)\w*|(?:is)?alive|living|survived|survivors?|lebt"
    r"|(?:event|disease|relapse|progression) ?free$|(?:no|not|non) ?(?:event|dead|died|failed)"
)
EVENT = Words(alone=r"(?:is |had )?(?:event|observed|dead|died|death|failed|failure|uncensored)")
VARIANCE = Words(
    r"var(?:iances?|ianz|ianza)?\d*|vi|se ?(?:2|sq|squared)", r"v ?[a-z]?|var\w|s2|sigma2"
)
STANDARD_ERROR = Words(r"sei?|sem|s e|std ?err(?:or)?|standard error")
STANDARD_DEVIATION = Words(r"sdi?|st ?d(?: ?dev)?|standard deviation")
NO_ERROR = Words(r"weights?|precision|inv(?:erse)?|lower|upper|p ?val(?:ue)?", r"wi?|ni?|p|ci")
"""Columns of a table of studies that are neither standard errors nor variances."""
RATIO = Words(r"a?(?:or|rr|hr|irr)|smr|sir|rom|\w*ratios?|rel(?:ative)? ?risks?|odds|fold change")
LOGARITHM = Words(r"(?:log|ln)\w*")


def yes_among(labels: list[str], pairs: tuple[tuple[str, str], ...] = NO_AND_YES) -> str | None:
    """Return the label that any reader would take as the success, or None if that must be asked.

    If all labels mean no, it is the word for yes that goes with them.
    """
    spelled = {label.casefold(): label for label in labels}
    for no, yes in pairs:
        if len(spelled) == len(labels) and set(spelled) <= {no, yes}:
            return spelled.get(yes, yes)
    return None
