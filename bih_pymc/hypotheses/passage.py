"""The text of a hypothesis, and errors that point into it."""

from dataclasses import dataclass

from bih_pymc.errors import HypothesisError

_MARGIN = 50
"""The characters shown on either side of a fault, so that the line about fits a terminal."""


@dataclass(frozen=True)
class Passage:
    """A piece of the user's text, and what to call it in a message."""

    name: str
    text: str

    def error(self, message: str, start: int, end: int) -> HypothesisError:
        """Return an error that underlines `text[start:end]`; the message follows the name."""
        first = max(self.text.rfind("\n", 0, start) + 1, start - _MARGIN)
        line = self.text[first : min(end, start + _MARGIN) + _MARGIN].split("\n")[0]
        shown = line.lstrip().replace("\t", " ")
        offset = start - first - (len(line) - len(shown))
        carets = "^" * max(1, min(end - start, len(shown) - offset))
        return HypothesisError(
            f"{self.name} {message}\n    {shown.rstrip()}\n    {' ' * offset}{carets}"
        )
