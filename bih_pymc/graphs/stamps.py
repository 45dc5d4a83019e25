"""Marks on models and chains: of the builder that made them, and of a constraint.

A builder's *stamp* lets a later call use its quick solvers, as long as the model still matches the
`Blueprint` of what was built. Chains that were drawn under a constraint would give a fit of
1 if they were counted.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Protocol

import pymc as pm
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors

from bih_pymc.errors import ModelError
from bih_pymc.graphs.diagnostics import sampler_statistics
from bih_pymc.hypotheses import Array, names

CONSTRAINED = "bih_constrained"
"""The name of a model's data, of a sampler's statistic, or of an attribute of the posterior."""
OTHER_STEP = "bih_step"
"""The statistic of our step methods when they have no constraint."""


def require_unconstrained(model: pm.Model | None, idata: xr.DataTree | None) -> None:
    """Refuse a model or chains that carry the mark of a constraint."""
    remedy = "A Bayes factor needs the unconstrained model and its own chains."
    if model is not None and CONSTRAINED in model.named_vars:
        raise ModelError(f"This model was made by constrain(). {remedy}")
    if idata is None:
        return
    marks = {name for group in idata.children.values() for name in (*group.attrs, *group.data_vars)}
    if CONSTRAINED in marks or CONSTRAINED in sampler_statistics(idata):
        raise ModelError(f"These draws were made under a constraint. {remedy}")


@dataclass(frozen=True, eq=False)
class Blueprint:
    """What a model held when it was built, by name."""

    variables: dict[str, Variable]
    """The free and the observed ones."""
    transforms: dict[str, type]
    """The kind of transform of each free variable."""
    names: frozenset[str]

    @classmethod
    def of(cls, model: pm.Model) -> "Blueprint":
        """Describe a model as it is now."""
        transforms = {v.name: type(model.rvs_to_transforms[v]) for v in model.free_RVs}
        return cls({v.name: v for v in model.basic_RVs}, transforms, frozenset(model.named_vars))

    def fits(self, model: pm.Model) -> bool:
        """Return whether each of these variables that a model still has has the same distribution."""
        pairs = ((self.variables[v.name], v) for v in model.basic_RVs if v.name in self.variables)
        return CONSTRAINED not in model.named_vars and all(starmap(self._same_distribution, pairs))

    def is_whole(self, model: pm.Model) -> bool:
        """Return whether a model that `fits` this blueprint also has the same density."""
        now = Blueprint.of(model)
        has_same_variables = now.variables.keys() == self.variables.keys()
        return has_same_variables and now.transforms == self.transforms and not model.potentials

    def _same_distribution(self, old: Variable, new: Variable) -> bool:
        pairs, seen = [(old, new)], set()
        while pairs:
            one, other = pair = tuple(map(_unviewed, pairs.pop()))
            if one is other or pair in seen:
                continue
            seen.add(pair)
            if one is not old and one.name in self.variables:
                is_same = one.name == other.name
            elif one.owner and other.owner:
                inputs = one.owner.inputs, other.owner.inputs
                is_same = one.owner.op == other.owner.op and len(inputs[0]) == len(inputs[1])
                pairs += zip(*inputs, strict=False)
            elif isinstance(one, Constant):
                is_same = one.equals(other)
            else:  # A copy has its own generators and lengths of dimensions.
                is_same = isinstance(one, SharedVariable) and isinstance(other, SharedVariable)
            if not is_same:
                return False
        return True


def _unviewed(variable: Variable) -> Variable:
    """Look through the view that names a Deterministic, which a copy of the model leaves out."""
    is_view = variable.owner is not None and isinstance(variable.owner.op, ViewOp)
    return _unviewed(variable.owner.inputs[0]) if is_view else variable


class Stamped(Protocol):
    """What a builder knows of its model, as far as graphs and step methods use it."""

    @property
    def blueprint(self) -> Blueprint:
        """What the model held when it was built."""

    @property
    def variables(self) -> Sequence[names.Variable]:
        """The builder's variables, with all that it knows of their labels."""

    def gradient(self, model: pm.Model, names: list[str]) -> Callable[..., Array] | None:
        """Return the log density's gradient by some variables, if the builder has it."""


def leave_stamp(model: pm.Model, stamp: Stamped) -> None:
    """Attach what a builder knows, with its `blueprint`, to the model's observations.

    PyMC's copies of a model lose its attributes, but share its constants.
    """
    for variable in model.observed_RVs:
        model.rvs_to_values[variable].tag.bih_stamp = stamp


def found_stamp(model: pm.Model) -> Stamped | None:
    """Return the stamp of a builder's model, or of a copy or an extension of it; else None."""
    tags = (model.rvs_to_values[variable].tag for variable in model.observed_RVs)
    stamp = next((tag.bih_stamp for tag in tags if hasattr(tag, "bih_stamp")), None)
    return stamp if stamp and stamp.blueprint.fits(model) else None


def has_other_observations(model: pm.Model, mark: str) -> bool:
    """Return whether a builder's variable that depends on a marked constant was given other observations."""
    replaced = [
        x for x in model.observed_RVs if not hasattr(model.rvs_to_values[x].tag, "bih_stamp")
    ]
    blockers = [x for x in model.basic_RVs if x not in replaced]
    return any(each.name == mark for each in ancestors(replaced, blockers))
