"""Plain text in Markdown and in LaTeX, where every character stands for itself."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bih_pymc.errors import ModelError, listing

_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*"},  # A line break would take them as its option.
        "\\": r"\textbackslash{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "~": r"$\sim$",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "≈": r"$\approx$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "\N{MINUS SIGN}": "$-$",
    }
)


class Markdown(str):
    """Text that a notebook shows rendered."""

    def _repr_markdown_(self) -> str:
        return str(self)


class Table(NamedTuple):
    """Rows of text, of which the first is the heading."""

    caption: str
    cells: Sequence[Sequence[str]]
    note: str
    has_texts: bool = False
    """Whether the second column holds long texts, for which a printed page has no room."""


class Document(NamedTuple):
    """A paragraph, some tables with their notes, further paragraphs by their titles, and the references."""

    paragraph: str
    tables: Sequence[Table]
    appendices: Mapping[str, str]
    references: Sequence[str]

    def written(self, format: str) -> str:
        """Return the text in Markdown or in LaTeX."""
        writers = {"markdown": _markdown, "latex": _latex}
        if format not in writers:
            raise ModelError(f"format must be one of {listing(writers)}, but it is {format!r}.")
        return writers[format](self)


def _markdown(document: Document) -> Markdown:
    paragraph, tables, appendices, references = document
    parts = [_for_markdown(paragraph)]
    for table in tables:
        head, *body = ([_for_markdown(cell) for cell in row] for row in table.cells)
        rule = [":--" if k <= table.has_texts else "--:" for k in range(len(head))]
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body)))
        parts.append(f"*Note.* {_for_markdown(table.note)}")
    parts += [f"*{title}.* {_for_markdown(text)}" for title, text in appendices.items()]
    parts += ["*References*", *map(_for_markdown, references)]
    return Markdown("\n\n".join(parts) + "\n")


def _latex(document: Document) -> str:
    """Write LaTeX that needs no package."""
    paragraph, tables, appendices, references = document
    parts = [_for_latex(paragraph)]
    for table in tables:
        rows = [[row[0], *row[1 + table.has_texts :]] for row in table.cells]
        head, *body = (" & ".join(map(_for_latex, row)) + r" \\" for row in rows)
        lines = [
            r"\begin{table}[ht]",
            rf"\caption{{{table.caption}}}",
            r"\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
            *(r"\hline", head, r"\hline", *body, r"\hline"),
            r"\end{tabular}",
            rf"\par\smallskip\emph{{Note.}} {_for_latex(table.note)}",
            r"\end{table}",
        ]
        parts.append("\n".join(lines))
    parts += [rf"\emph{{{title}.}} {_for_latex(text)}" for title, text in appendices.items()]
    parts += [r"\emph{References}", *map(_for_latex, references)]
    return "\n\n".join(parts) + "\n"


def _for_markdown(text: str) -> str:
    # Before a space, < and & start no tag and no entity, and left alone they keep the source legible.
    text = re.sub(r"&(?=\S)", "&amp;", " ".join(text.split()))
    return re.sub(r"([\\`*_\[\]|$~^])", r"\\\1", re.sub(r"<(?=\S)", "&lt;", text))


def _for_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(_LATEX))
