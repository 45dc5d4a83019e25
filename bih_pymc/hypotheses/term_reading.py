"""Read the spellings that name a formula's terms: `dose:sex`, `R2`, `slope(x)[level]` and `expected[level]`."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

from bih_pymc.errors import listing, suggestion
from bih_pymc.hypotheses import limits
from bih_pymc.hypotheses.expressions import Expression
from bih_pymc.hypotheses.names import Operand, as_number
from bih_pymc.hypotheses.passage import Passage
from bih_pymc.hypotheses.terms import Effect, Setting, TermError, Terms

type _Entries = dict[str, float | None]
"""A `Setting`, in which None stands for each level of a factor in turn."""

MEDIATION = "direct", "indirect", "total"
_WORD = re.compile(rf"(slope|{'|'.join(MEDIATION)})\s*\(|(expected|R2)(?![\w.])")
_INDEX = re.compile(r"[^\S\r\n]*\[")
_COLON = re.compile(r"[^\S\r\n]*:[^\S\r\n]*")
_ENTRY_END = re.compile(r"[,\])]")
_LONGEST_ENTRY = 400
"""In characters, for a column's name and a label together."""
_TRUTHS = {"True": 1.0, "TRUE": 1.0, "False": 0.0, "FALSE": 0.0}


@contextmanager
def pointing_at(source: Passage, start: int, end: int) -> Iterator[None]:
    """Report a model's refusal at a place in the text."""
    try:
        yield
    except TermError as error:
        raise source.error(str(error), start, end) from None


@dataclass(frozen=True)
class TermReader:
    terms: Terms

    @cached_property
    def _parts(self) -> dict[str, str]:
        """The factors and the numeric predictors by each of their spellings, the longest first."""
        names = dict.fromkeys(part for effect in self.terms.effects for part in effect)
        spelled = {f"C({name})": name for name in self.terms.factors}
        spelled |= {text: name for name in names for text in (name, f"`{name}`")}
        return dict(sorted(spelled.items(), key=lambda item: -len(item[0])))

    def read(self, source: Passage, at: int, known: int) -> tuple[Effect | Operand, int] | None:
        """Return what starts at a place, and its end. A name of the model that ends at `known` goes first."""
        parts, end = self._product(source.text, at)
        word = _WORD.match(source.text, at)
        if word and word.end() > max(known, end):
            with pointing_at(source, at, word.end()):
                return self._word(source, word[1] or word[2], word.end())
        if end <= known or source.text.startswith("[", end):
            return None
        for effect in self.terms.effects:
            if sorted(effect) == sorted(parts):
                return Effect(self.terms, effect), end
        names = listing(":".join(effect) for effect in self.terms.effects)
        raise source.error(f"names a term that the model lacks. Its terms are {names}.", at, end)

    def _product(self, text: str, at: int) -> tuple[list[str], int]:
        """Read names that are joined by colons."""
        parts, end = [], at
        while written := next((x for x in self._parts if _stands_at(x, text, at)), None):
            parts.append(self._parts[written])
            end = at + len(written)
            if not (colon := _COLON.match(text, end)):
                break
            at = colon.end()
        return parts, end

    def _word(self, source: Passage, word: str, at: int) -> tuple[Effect | Operand, int]:
        if word == "R2":
            return Effect(self.terms, ()), at
        if word in MEDIATION:
            names, at = _arguments(source.text, at)
            return Operand([self.terms.mediation(word, names)]), at
        function: Callable[[Setting], Expression] = self.terms.expected
        entries: _Entries = {}
        if word == "slope":
            (predictor, *_), _ = _arguments(source.text, at)
            at = source.text.index(predictor, at) + len(predictor)
            closer = _ENTRY_END.search(source.text, at)
            assert closer is not None
            at = self._entries(source, closer.end(), entries) if closer[0] == "," else closer.end()
            word, function = f"slope({predictor})", partial(self.terms.slope, predictor)
        if index := _INDEX.match(source.text, at):
            at = self._entries(source, index.end(), entries)
        return self._operand(word, function, entries), at

    def _operand(
        self, word: str, function: Callable[[Setting], Expression], entries: _Entries
    ) -> Operand:
        """Return a quantity at each combination of the levels that were left open."""
        terms, options = self.terms, {}
        if terms.outcomes:
            entries.setdefault(terms.outcomes, None)
        for name, value in entries.items():
            options[name] = range(len(terms.factors[name].labels)) if value is None else [value]
        settings = [dict(zip(options, each, strict=True)) for each in product(*options.values())]
        if len(settings) > limits.PARAMETERS:
            raise TermError(f"is past the limit of {limits.PARAMETERS:,} groups.")
        axes = tuple(terms.factors[name] for name, value in entries.items() if value is None)
        names = [f"{word}[{terms.spell(each)}]" if each else word for each in settings]
        is_risk = word == "expected" and terms.has_risks
        return Operand([*map(function, settings)], axes, is_probability=is_risk, names=names)

    def _entries(self, source: Passage, at: int, entries: _Entries) -> int:
        """Add what stands before the closing bracket, and return the place after that."""
        while True:
            ends = list(_ENTRY_END.finditer(source.text, at, at + _LONGEST_ENTRY))
            if not ends:
                raise source.error("leaves a bracket open.", at - 1, at)
            # A label may hold a comma or a bracket itself, so the longest known reading wins.
            readings = ((end, self._meanings(source.text[at : end.start()])) for end in ends[::-1])
            end, meanings = next((each for each in readings if each[1]), (ends[0], []))
            if len(meanings) != 1:
                written = _bare(source.text[at : end.start()])
                raise source.error(self._unclear(written, meanings), at, end.start())
            if meanings[0][0] in entries:
                raise source.error(f"sets {meanings[0][0]} twice.", at, end.start())
            entries.update(meanings)
            if end[0] != ",":
                return end.end()
            at = end.end()

    def _meanings(self, text: str) -> list[tuple[str, float | None]]:
        """Return all that an entry could be: a label, `column=value`, or a factor that is left open."""
        text, factors = _bare(text), self.terms.factors
        found: list[tuple[str, float | None]] = [
            (name, place)
            for name, axis in factors.items()
            if (place := axis.find(text)) is not None
        ]
        if not found and (text in factors or text == ":"):
            found += [
                (x, None)
                for x in factors
                if text == x or (text == ":" and x != self.terms.outcomes)
            ]
        for sign in re.finditer("==?", text):
            name, value = _bare(text[: sign.start()]), _bare(text[sign.end() :])
            if name in factors and (place := factors[name].find(value)) is not None:
                found.append((name, place))
            elif name in self.terms.columns:
                number = _TRUTHS.get(value, as_number(value))
                found += [] if number is None else [(name, number)]
        return found

    def _unclear(self, written: str, meanings: list[tuple[str, float | None]]) -> str:
        if meanings:
            options = (name if value is None else f"{name}={written}" for name, value in meanings)
            return f"has {written!r}, which fits several factors. Write {' or '.join(options)}."
        labels = [label for axis in self.terms.factors.values() for label in axis.labels]
        advice = suggestion(written, labels) if labels else ""
        if columns := list(self.terms.columns):
            example = written if written in columns else columns[0]
            advice = f"{advice} Set a numeric column as in {example}=1.".lstrip()
        return f"has {written!r}, which is no level of a factor. {advice}"


def _stands_at(name: str, text: str, at: int) -> bool:
    end = at + len(name)
    return text.startswith(name, at) and not re.fullmatch(r"\w\.?\w.?", text[end - 1 : end + 2])


def _bare(text: str) -> str:
    """Strip spaces, and any quotes around the whole."""
    return re.sub(r"""^([`'"])([^`'"]*)\1$""", r"\2", text.strip())


def _arguments(text: str, at: int) -> tuple[list[str], int]:
    """Split a call at its own commas, and return the place after its closing bracket."""
    found, depth = [], 0
    for mark in re.compile(r"`[^`]*`|[][(),]").finditer(text, at):
        if mark[0] in ",)" and not depth:
            found.append(_bare(text[at : mark.start()]))
            at = mark.end()
            if mark[0] == ")":
                return found, at
        depth += (mark[0] in "([") - (mark[0] in ")]")
    raise TermError("leaves a bracket open.")
