"""Step methods for conditionals that are normal, gamma or beta. Their updates are in `conjugate.py`."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from bih_pymc.constrained.conjugate import conjugate_update
from bih_pymc.constrained.steps import Function, Point, TruncatedStep
from bih_pymc.errors import ModelError, listing
from bih_pymc.graphs.stamps import found_stamp
from bih_pymc.hypotheses import Array
from bih_pymc.probability.kernels import truncated as kernel


class _Gibbs(TruncatedStep):
    default_tune_steps = 50
    """Nothing adapts but the directions of the sweeps, which are chosen for the last time at step 25."""
    _takes_gradient = True
    _kinds: ClassVar[tuple[int, ...]]
    _form: ClassVar[str]

    def _shortcut(self, model: pm.Model, variables: list[TensorVariable]) -> Function | None:
        """Take the gradient from a builder's sufficient statistics, which spares the compiler."""
        _ = self.geometry.named  # This refuses a hypothesis that names another step's variables.
        known = found_stamp(model)
        return known.gradient(model, [variable.name for variable in variables]) if known else None

    def _check(self, point: Point) -> None:
        # Away from the start, where a zero can hide a term of the density.
        moved = dict(point)
        for name, value in point.items():
            if np.asarray(value).dtype.kind == "f":
                moved[name] = value + np.random.default_rng(0).uniform(0.1, 0.6, np.shape(value))
        model = self.geometry.view.model
        terms = [*model.basic_RVs, *model.potentials]
        update = conjugate_update(self.geometry, self._given(moved), self._kinds, terms)
        if update is None:
            raise ModelError(
                f"Given the other variables, {listing(v.name for v in self.geometry.variables)} "
                f"must be {self._form}, and the hypothesis linear. Use TruncatedSlice otherwise."
            )
        self._conjugate = update

    def _update(self, v: Array, function: Callable[[Array], Array]) -> Array:
        if not self._steps or (self.tune and self._steps in (5, 25)):
            start = self._conjugate.prepare(function, self.rng)
            v = v if self._steps else start
        self._conjugate.run(v, function, self.rng)
        return v


class TruncatedNormalGibbs(_Gibbs):
    """Gibbs updates for variables that are jointly normal, given the others.

    The conditional is read from the model. The chain starts inside the hypothesis by itself, and
    also moves along the edges of the constraints, so it mixes when the data contradict them.

    Parameters
    ----------
    vars : list of TensorVariable
        The variables to update. They must include all that the hypothesis depends on.
    hypothesis : str, optional
        Linear inequalities and equalities.
    delta, define : optional
        As in `evaluate`.
    model, blocked, rng, initial_point, compile_kwargs : optional
        As in PyMC's own step methods.

    References
    ----------
    Gelfand, Smith & Lee (1992). Journal of the American Statistical Association, 87, 523-532.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> quick = {"model": model, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    >>> step = bih.TruncatedNormalGibbs([model["mu"]], "con < amn", **quick)
    >>> pat, con, sim, amn = step.step(model.initial_point())[0]["mu"]
    >>> bool(con < amn)
    True
    """

    name = "truncated_normal_gibbs"
    _kinds, _form = (kernel.NORMAL,), "jointly normal"


class TruncatedGammaGibbs(_Gibbs):
    """Gibbs updates for variables that are independent gamma or inverse gamma, given the others.

    It also takes one Dirichlet vector, whose elements are shares of gamma variables. The parameters
    are those of `TruncatedNormalGibbs`. Equalities may merge or fix elements, except a Dirichlet's.

    References
    ----------
    Gelfand, Smith & Lee (1992). Journal of the American Statistical Association, 87, 523-532.

    Examples
    --------
    >>> import pymc as pm
    >>> import bih_pymc as bih
    >>> with pm.Model() as model:
    ...     rate = pm.Gamma("rate", 2, 1, shape=2)
    ...     _ = pm.Poisson("events", rate, observed=[30, 2])
    ...     step = bih.TruncatedGammaGibbs([rate], "increasing(rate)", compile_kwargs={"mode": "FAST_COMPILE"})
    >>> first, second = step.step(model.initial_point())[0]["rate_log__"]
    >>> bool(first < second)
    True
    """

    name = "truncated_gamma_gibbs"
    _kinds = (kernel.GAMMA, kernel.INVERSE_GAMMA)
    _form = "independent gamma or inverse gamma, or one Dirichlet"


class TruncatedBetaGibbs(_Gibbs):
    """Gibbs updates for variables that are independent beta, given the others.

    The parameters are those of `TruncatedNormalGibbs`. Equalities may merge or fix elements.

    References
    ----------
    Gelfand, Smith & Lee (1992). Journal of the American Statistical Association, 87, 523-532.

    Examples
    --------
    >>> import pymc as pm
    >>> import bih_pymc as bih
    >>> with pm.Model() as model:
    ...     p = pm.Beta("p", 1, 1, shape=2)
    ...     _ = pm.Binomial("cured", 40, p, observed=[30, 2])
    ...     step = bih.TruncatedBetaGibbs([p], "increasing(p)", compile_kwargs={"mode": "FAST_COMPILE"})
    >>> first, second = step.step(model.initial_point())[0]["p_logodds__"]
    >>> bool(first < second)
    True
    """

    name = "truncated_beta_gibbs"
    _kinds, _form = (kernel.BETA,), "independent beta"
