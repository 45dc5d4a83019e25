"""Plain text in Markdown and in LaTeX, where every character stands for itself."""

import re
from collections.abc import Sequence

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


def markdown(paragraph: str, cells: Sequence[Sequence[str]], notes: Sequence[str]) -> Markdown:
    """Write a paragraph, a table whose first two columns are text, and the table's notes."""
    head, *body = ([_for_markdown(cell) for cell in row] for row in cells)
    rule = [":--", ":--", *["--:"] * (len(head) - 2)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))
    foot = _for_markdown(" ".join(notes))
    return Markdown(f"{_for_markdown(paragraph)}\n\n{table}\n\n*Note.* {foot}\n")


def latex(paragraph: str, cells: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    """Write the same in LaTeX that needs no package. A page has no room for the second column."""
    head, *body = (" & ".join(map(_for_latex, [name, *rest])) + r" \\" for name, _, *rest in cells)
    lines = [
        _for_latex(paragraph),
        "",
        r"\begin{table}[ht]",
        r"\caption{Bayes factors and posterior probabilities of the hypotheses}",
        r"\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 2)}}}",
        *(r"\hline", head, r"\hline", *body, r"\hline"),
        r"\end{tabular}",
        rf"\par\smallskip\emph{{Note.}} {_for_latex(' '.join(notes))}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _for_markdown(text: str) -> str:
    # Before a space, < and & start no tag and no entity, and left alone they keep the source legible.
    text = re.sub(r"&(?=\S)", "&amp;", " ".join(text.split()))
    return re.sub(r"([\\`*_\[\]|$~^])", r"\\\1", re.sub(r"<(?=\S)", "&lt;", text))


def _for_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(_LATEX))
