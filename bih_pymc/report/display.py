"""A result as plain text and as HTML, readable without the manual."""

import textwrap
from abc import ABC, abstractmethod
from html import escape

import pandas as pd

from bih_pymc.hypotheses.hypothesis import COMPLEMENT
from bih_pymc.report import numbers
from bih_pymc.report.findings import Findings
from bih_pymc.report.verdict import verdict

_WIDTH = 88
_LONGEST_TEXT = 400


def as_text(findings: Findings) -> str:
    """Return the hypotheses, the table, the verdict and the key."""
    cells = _cells(findings)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    table = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for name, *rest in cells
    ]
    texts = [f"{name}: {_shortened(row.text)}" for name, row in findings.rows.items()]
    parts = [_wrapped(texts), table, _wrapped([verdict(findings)], ""), _wrapped(_key(findings))]
    return "\n\n".join("\n".join(part) for part in parts)


def as_html(findings: Findings) -> str:
    """Return the same for a notebook."""
    header, *body = _cells(findings)
    left = ' style="text-align: left"'
    head = "".join(f"<th>{_text(cell)}</th>" for cell in header[1:])
    lines = [f"<thead><tr><th></th><th{left}>Hypothesis</th>{head}</tr></thead><tbody>"]
    for (name, *rest), row in zip(body, findings.rows.values(), strict=True):
        text = f"<td{left}><code>{escape(_shortened(row.text))}</code></td>"
        values = "".join(f'<td style="white-space: nowrap">{_text(cell)}</td>' for cell in rest)
        lines.append(f"<tr><th>{_text(name)}</th>{text}{values}</tr>")
    key = "".join(f"<li>{_text(line)}</li>" for line in _key(findings))
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><table>{"".join(lines)}</tbody></table>'
        f"<p><strong>{_text(verdict(findings))}</strong></p>"
        f'<ul style="font-size: smaller">{key}</ul></div>'
    )


def _text(text: str) -> str:
    # A notebook would typeset what stands between two dollar signs in one element.
    return escape(text).replace("$", "<span>$</span>")


def _cells(findings: Findings) -> list[list[str]]:
    sets = {"pmp_u": "P (with Hu)"} | (
        {"pmp_c": "P (with Hc)"} if COMPLEMENT in findings.rows else {}
    )
    cells = [["", "Fit", "Complexity", "BF vs Hu", "BF vs rest", *sets.values()]]
    for name, row in findings.rows.items():
        evidence = row.evidence
        masses = (numbers.value(mass.inside, 3) for mass in (evidence.fit, evidence.complexity))
        factors = map(numbers.with_error, (row.factor, evidence.against_complement))
        shares = (numbers.probability(findings.probabilities[own].get(name)) for own in sets)
        cells.append([name, *masses, *factors, *shares])
    return cells


def _key(findings: Findings) -> list[str]:
    rows = findings.rows.values()
    densities = " (densities, for '=')" * any(row.evidence.has_equality for row in rows)
    factors = [each for row in rows for each in (row.factor, row.evidence.against_complement)]
    errors = " ± is the Monte Carlo standard error." * any(map(numbers.error, factors))
    equal = len({row.weight for row in rows}) == 1
    return [
        f"Fit and complexity: posterior and prior probability of the constraints{densities}.",
        "BF: the Bayes factor, how many times better a hypothesis predicts the data than Hu "
        f"does (fit / complexity), or than everything outside it does.{errors}",
        f"P: the posterior probability within that column, from {'equal' if equal else 'your'} "
        "prior weights.",
        f"Prior: {findings.prior}.",
        *(f"Note: {note}" for note in findings.notes),
    ]


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]} ..."


def _wrapped(lines: list[str], indent: str = "    ") -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, subsequent_indent=indent, break_on_hyphens=False)
    return [wrapper.fill(line) for line in lines]


class Tabled(ABC):
    """A result that shows itself as a small table, a sentence and notes."""

    notes: list[str]

    @property
    @abstractmethod
    def shown(self) -> pd.DataFrame:
        """The cells to show, as text."""

    @property
    @abstractmethod
    def summary(self) -> str:
        """What the result says."""

    def __repr__(self) -> str:
        notes = _wrapped([f"Note: {note}" for note in self.notes])
        return "\n".join([self.shown.to_string(), "", *_wrapped([self.summary], ""), *notes])

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{_text(note)}</li>" for note in self.notes)
        table = self.shown.to_html(border=0).replace("$", "<span>$</span>")
        return f'<div>{table}<p><strong>{_text(self.summary)}</strong></p><ul style="font-size: smaller">{notes}</ul></div>'
