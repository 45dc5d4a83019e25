"""From text to `Hypothesis`, in five steps that `reader.py` runs.

1. `lexer.py` cuts the text into tokens, and matches the model's own names (`names.py`) first.
2. `grammar.py` parses the tokens into a tree.
3. `operands.py` evaluates each side of a comparison as `Expression`s in the parameters.
4. `expansion.py` turns chains, sets and slices into single constraints, and multiplies `or` out.
5. `reduction.py` eliminates the equalities, refuses conflicts, and drops what is redundant.

Each constraint ends as one expression, its *slack* or *row*, which must be zero (a *tie*) or positive.
Parameters are known by their *position* among all those of the model.
"""

from bih_pymc.hypotheses.expressions import Array as Array
from bih_pymc.hypotheses.expressions import Expression as Expression
from bih_pymc.hypotheses.expressions import Values as Values
from bih_pymc.hypotheses.expressions import combine as combine
from bih_pymc.hypotheses.expressions import matrix_form as matrix_form
from bih_pymc.hypotheses.expressions import number as number
from bih_pymc.hypotheses.expressions import parameter as parameter
from bih_pymc.hypotheses.expressions import parameters_of as parameters_of
from bih_pymc.hypotheses.hypothesis import COMPLEMENT as COMPLEMENT
from bih_pymc.hypotheses.hypothesis import UNCONSTRAINED as UNCONSTRAINED
from bih_pymc.hypotheses.hypothesis import Hypothesis as Hypothesis
from bih_pymc.hypotheses.hypothesis import Region as Region
from bih_pymc.hypotheses.hypothesis import unconstrained as unconstrained
from bih_pymc.hypotheses.names import Axis as Axis
from bih_pymc.hypotheses.names import Parameters as Parameters
from bih_pymc.hypotheses.names import Role as Role
from bih_pymc.hypotheses.names import Variable as Variable
from bih_pymc.hypotheses.polyhedra import linked as linked
from bih_pymc.hypotheses.reader import Hypotheses as Hypotheses
