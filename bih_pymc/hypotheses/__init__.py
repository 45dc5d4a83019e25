"""From text to `Hypothesis`: grammar, names, linear form and feasibility."""

from bih_pymc.hypotheses.expressions import (
    Array,
    Expression,
    Values,
    combine,
    matrix_form,
    number,
    parameter,
    parameters_of,
)
from bih_pymc.hypotheses.hypothesis import (
    COMPLEMENT,
    UNCONSTRAINED,
    Hypothesis,
    Region,
    unconstrained,
)
from bih_pymc.hypotheses.names import Axis, Parameters, Role, Variable
from bih_pymc.hypotheses.polyhedra import linked
from bih_pymc.hypotheses.reader import Hypotheses

__all__ = [
    "COMPLEMENT",
    "UNCONSTRAINED",
    "Array",
    "Axis",
    "Expression",
    "Hypotheses",
    "Hypothesis",
    "Parameters",
    "Region",
    "Role",
    "Values",
    "Variable",
    "combine",
    "linked",
    "matrix_form",
    "number",
    "parameter",
    "parameters_of",
    "unconstrained",
]
