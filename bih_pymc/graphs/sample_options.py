"""The arguments of `pm.sample`: those that a user may set, and those that a model calls for."""

import inspect
import multiprocessing
from collections.abc import Collection, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import pymc as pm

from bih_pymc.errors import ModelError, suggestion
from bih_pymc.hypotheses import Array

type Kwargs = Mapping[str, Any]
type Starts = Sequence[Mapping[str, Array]] | None
"""The starting point of each chain, if those are given."""

_CONTROLLED = {
    "model": "The model is the call's first argument.",
    "random_seed": "Pass random_seed= to the call itself.",
    "progressbar": "Pass progressbar= to the call itself.",
    "quiet": "Pass progressbar= to the call itself.",
    "initvals": "Give the model's variables an initval=.",
    "nuts_sampler_kwargs": "Use the key 'nuts'.",
    "compute_convergence_checks": "Convergence is checked here.",
} | dict.fromkeys(
    ("step", "trace", "var_names", "idata_kwargs", "return_inferencedata"),
    "Run pm.sample yourself, and pass its result to evaluate as idata=.",
)
_KNOWN = {*inspect.signature(pm.sample).parameters, "target_accept", "nuts"} - {"kwargs"}
_COMMON_TO_NUTS = ("target_accept", "max_treedepth")
"""The settings that all samplers spell alike."""
_CAREFUL_TUNE, _CAREFUL_ACCEPT = 2000, 0.97
"""The usual remedy for divergences: twice PyMC's tuning, and steps much shorter than at its 0.8."""


def checked_options(sample_kwargs: Kwargs | None, fixed: Collection[str]) -> dict[str, Any]:
    """Return a copy of the user's arguments, with all settings of NUTS under ``nuts``."""
    if not isinstance(sample_kwargs, Mapping | None):
        raise ModelError("sample_kwargs must be a dict of arguments of pm.sample.")
    options = dict(sample_kwargs or {})
    controlled = _CONTROLLED | dict.fromkeys(fixed, "The call itself sets it.")
    for key in options:
        if key in controlled:
            raise ModelError(f"sample_kwargs cannot set {key!r}. {controlled[key]}")
        if key not in _KNOWN:
            hint = suggestion(str(key), sorted(_KNOWN - controlled.keys()))
            raise ModelError(f"sample_kwargs has {key!r}, which pm.sample does not take. {hint}")
    if not isinstance(options.get("nuts", {}), Mapping):
        raise ModelError("In sample_kwargs, 'nuts' must be a dict of the sampler's settings.")
    if "target_accept" in options:
        options["nuts"] = {**options.get("nuts", {}), "target_accept": options.pop("target_accept")}
    return options


def more_careful(options: Kwargs) -> dict[str, Any]:
    """Ask for longer tuning and smaller steps, unless the user has asked for more still."""
    nuts = dict(options.get("nuts", {}))
    nuts["target_accept"] = max(nuts.get("target_accept", 0), _CAREFUL_ACCEPT)
    return {**options, "tune": max(options.get("tune") or 0, _CAREFUL_TUNE), "nuts": nuts}


def suited_options(options: Kwargs, model: pm.Model, starts: Starts) -> dict[str, Any]:
    """Fit the arguments to a model, to the starts of its chains and to this process."""
    suited = dict(options)
    nuts = dict(suited.pop("nuts", {}))
    # nutpie takes no start for each chain, and splits the names of dimensions at commas.
    if starts or any("," in dim for dim in model.coords):
        if suited.get("nuts_sampler") != "pymc":
            nuts = {key: nuts[key] for key in _COMMON_TO_NUTS if key in nuts}
        suited["nuts_sampler"] = "pymc"
    if starts:  # Jitter could leave a mode or a region.
        suited |= {"initvals": starts, "init": "adapt_diag"}
    if nuts and model.continuous_value_vars:
        suited["nuts"] = nuts
    uses_processes = suited.get("nuts_sampler") == "pymc" or bool(model.discrete_value_vars)
    if not _can_fork() and (uses_processes or not find_spec("nutpie")):
        suited.setdefault("cores", 1)
    return suited


def _can_fork() -> bool:
    """Return whether a process for each chain is safe.

    A daemon, such as a Dask worker, may have no children. A child that is not forked runs the
    user's script again, and then hangs unless that has a main guard.
    """
    method = multiprocessing.get_start_method(allow_none=True)
    is_forked = (method or multiprocessing.get_all_start_methods()[0]) == "fork"
    return is_forked and not multiprocessing.current_process().daemon
