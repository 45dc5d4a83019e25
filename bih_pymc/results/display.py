"""A result as plain text and as HTML, readable without the manual."""

import textwrap
from html import escape

from bih_pymc.hypotheses import COMPLEMENT
from bih_pymc.results import numbers
from bih_pymc.results.checks import adjustments
from bih_pymc.results.findings import Findings
from bih_pymc.results.verdict import verdict

_WIDTH = 88
"""In characters. It fits a notebook's cell without a scroll bar."""
_LONGEST_TEXT = 400
"""About five lines, so that a long prior or hypothesis does not bury the table."""


def as_text(findings: Findings) -> str:
    """Return the hypotheses, the table, the verdict and the key."""
    cells = cells_of(findings)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    table = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for name, *rest in cells
    ]
    texts = [f"{name}: {_shortened(row.text)}" for name, row in findings.rows.items()]
    heading = wrapped([*_setting(findings), *texts])
    parts = [heading, table, wrapped([verdict(findings)], ""), wrapped(_key(findings))]
    return "\n\n".join("\n".join(part) for part in parts)


def as_html(findings: Findings) -> str:
    """Return the same for a notebook."""
    header, *body = cells_of(findings)
    left = ' style="text-align: left"'
    head = "".join(f"<th>{html_text(cell)}</th>" for cell in header[1:])
    lines = [f"<thead><tr><th></th><th{left}>Hypothesis</th>{head}</tr></thead><tbody>"]
    for (name, *rest), row in zip(body, findings.rows.values(), strict=True):
        text = f"<td{left}><code>{escape(_shortened(row.text))}</code></td>"
        values = "".join(f'<td style="white-space: nowrap">{html_text(cell)}</td>' for cell in rest)
        lines.append(f"<tr><th>{html_text(name)}</th>{text}{values}</tr>")
    table = f"<table>{''.join(lines)}</tbody></table>"
    return html_block(_setting(findings), table, verdict(findings), _key(findings))


def html_block(setting: list[str], table: str, summary: str, notes: list[str]) -> str:
    """Put some text before a table in HTML, and a summary and notes after it."""
    before = "".join(f"<p>{html_text(line)}</p>" for line in setting)
    items = "".join(f"<li>{html_text(note)}</li>" for note in notes)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{before}{table}'
        f'<p><strong>{html_text(summary)}</strong></p><ul style="font-size: smaller">{items}</ul></div>'
    )


def html_text(text: str) -> str:
    """Return HTML that shows some text as it is."""
    # A notebook would typeset what stands between two dollar signs in one element.
    return escape(text).replace("$", "<span>$</span>")


def cells_of(findings: Findings) -> list[list[str]]:
    """Return the heading and the rows of the printed result and of the report, as text."""
    sets = {"pmp_u": "P (with Hu)"}
    if COMPLEMENT in findings.rows:
        sets["pmp_c"] = "P (with Hc)"
    cells = [["", "Fit", "Complexity", "BF vs Hu", "BF vs rest", *sets.values()]]
    for name, row in findings.rows.items():
        evidence = row.evidence
        masses = (numbers.value(mass.inside, 3) for mass in (evidence.fit, evidence.complexity))
        factors = map(numbers.with_error, (row.factor, row.against_complement))
        shares = (numbers.probability(findings.probabilities[column].get(name)) for column in sets)
        cells.append([name, *masses, *factors, *shares])
    return cells


def _setting(findings: Findings) -> list[str]:
    """Return what the data are, what the shorthands stand for, and what the model was adjusted for."""
    shorthands = (f"{name} stands for {_shortened(x)}" for name, x in findings.definitions.items())
    lines = [f"Data: {findings.data}.", *(f"Shorthand: {each}." for each in shorthands)]
    return [*lines, f"Adjusted: {told}"] if (told := adjustments(findings.checks)) else lines


def _key(findings: Findings) -> list[str]:
    has_equality = any(row.evidence.has_equality for row in findings.rows.values())
    densities = " (densities, for '=')" if has_equality else ""
    has_errors = any(map(numbers.error, findings.factors))
    errors = " ± is the Monte Carlo standard error." if has_errors else ""
    equal = findings.has_equal_weights
    return [
        f"Fit and complexity: posterior and prior probability of the constraints{densities}.",
        "BF: the Bayes factor, how many times better a hypothesis predicts the data than Hu "
        f"does (fit / complexity), or than everything outside it does.{errors}",
        f"P: the posterior probability within that column, from {'equal' if equal else 'your'} "
        "prior weights.",
        f"Prior: {_prior(findings.prior)}.",
        *(f"Note: {note}" for note in findings.notes),
    ]


def _prior(text: str) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    return f"{text[:_LONGEST_TEXT].rpartition(', ')[0]} ... (report() has all of it)"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]} ..."


def wrapped(lines: list[str], indent: str = "    ") -> list[str]:
    """Fit some paragraphs to a terminal."""
    wrapper = textwrap.TextWrapper(_WIDTH, subsequent_indent=indent, break_on_hyphens=False)
    return [wrapper.fill(line) for line in lines]
