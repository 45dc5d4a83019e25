"""Names and coordinates of a builder's model, which never clash with the user's columns."""

from collections.abc import Collection, Sequence

import pymc as pm

from bih_pymc.hypotheses import Axis

_DIMENSIONS = {"chain", "draw", "sample", "__sample__"}
_PARAMETERS = {"mu", "beta", "sigma2", "nu", "p", "w", "u", "V", "Sigma", "cells", "eta", "tau2"}
_RESERVED = _DIMENSIONS | _PARAMETERS


def free_name(model: pm.Model, wanted: str, coming: Collection[str] = ()) -> str:
    """Return a name like the wanted one that suits ArviZ, netCDF and a model with some `coming` names."""
    name = wanted.replace("/", "_").replace(":", "_").strip() or "_"
    while name in _RESERVED or name in coming or name in model.coords or name in model.named_vars:
        name += "_"
    return name


def add_axes(model: pm.Model, names: Sequence[str], axes: Sequence[Axis]) -> tuple[str, ...]:
    """Add a dimension for each axis, and return their names. Labels that are numbers stay so."""
    dims = []
    for name, axis in zip(names, axes, strict=True):
        dims.append(free_name(model, name))
        model.add_coord(dims[-1], _coordinates(axis.labels))
    return tuple(dims)


def _coordinates(labels: tuple[str, ...]) -> Sequence[int | str]:
    whole = all(
        label.removeprefix("-").isdecimal() and str(int(label)) == label for label in labels
    )
    # Longer numbers would become floats or objects in an array.
    whole = whole and all(abs(int(label)) < 2**63 for label in labels)
    return [int(label) for label in labels] if whole else labels
