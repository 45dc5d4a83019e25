"""What a likelihood of a regression provides. The likelihoods themselves are in `families`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Real
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

from bih_pymc.assumptions.working import Pearson
from bih_pymc.data.columns import AsIs
from bih_pymc.data.formulas import Outcome, Variables
from bih_pymc.data.weighing import product_of
from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Expression, number
from bih_pymc.hypotheses.terms import TermError
from bih_pymc.models.regression.links import Derivatives
from bih_pymc.models.regression.observation import Observation
from bih_pymc.models.regression.parameter_priors import Hyperparameters, ParameterPrior

type Tensors = Sequence[TensorVariable]

_STEP = 1e-4
"""The step of central differences, in latent SDs. This fourth root of the rounding error suits second ones."""


@dataclass(frozen=True)
class OutcomeInput:
    """What a likelihood is read from: the complete rows of a formula's columns, and the builder's options."""

    variables: Variables
    options: Mapping[str, Any]
    """The values of `link`, `trials` and the like; None where they were left out."""
    meant: AsIs
    frequencies: Array | None = None
    """How many alike observations each row stands for, if that is not one."""

    def total(self, values: Array) -> int:
        """Return the sum of some counts over the observations."""
        return round(float(values.sum() if self.frequencies is None else values @ self.frequencies))

    @property
    def size(self) -> int:
        """The number of observations."""
        return self.total(np.ones(len(self.series)))

    @property
    def series(self) -> pd.Series:
        """The outcome as the user has it."""
        return self.variables.originals[self.variables.outcome.name]

    def column(self, option: str, may_be_number: bool = False) -> pd.Series:
        """Return the column that an option names, or its number for each row."""
        value = self.options[option]
        if isinstance(value, str):
            return self.variables.originals[value]
        if not (may_be_number and isinstance(value, Real)):
            raise ModelError(f"{option} must name a column, but it is a {type(value).__name__}.")
        return pd.Series(np.full(len(self.series), value), name=option)


class OutcomeReading(NamedTuple):
    """The likelihood of all complete rows, and the words in which a result speaks of it."""

    likelihood: "Likelihood"
    outcome: str
    scale: str
    """What the linear predictor measures, in words that precede the `outcome`."""
    notes: tuple[str, ...] = ()
    observations: Array | None = None
    """How many observations each row holds, where that is not one. A row with none is dropped."""
    sample: str = ""


@dataclass(frozen=True, eq=False)
class Likelihood(ABC):
    """The distribution of the outcomes `y`, given a linear predictor `eta` and any auxiliary parameters.

    Five members are required: `read`; `level` and `latent_sd`, which place and scale the default prior;
    and the density, as `logp` in NumPy and `distribution` in PyMC. One with auxiliary parameters adds
    `aux_priors` and `error_variance`, and one with a link adds `mean`. Leaving out `pearson` skips the check
    of the dispersion. Leaving out any other member of a likelihood of independent rows costs only speed.
    Any field that is an array holds one number for each row.

    `eta` has the shape (..., rows), and `aux_params` the shape (..., elements of the `aux_priors`).
    """

    links: ClassVar[tuple[str, ...]] = ("identity",)
    """The values that `link=` may have, with the default first."""
    options: ClassVar[tuple[str, ...]] = ()
    """The further arguments of a builder that `read` uses."""
    outcome_kind: ClassVar[Outcome] = Outcome.SKEWED
    """Which values of the outcome are refused as slips."""
    is_normal: ClassVar[bool] = False
    is_log_concave: ClassVar[bool] = False
    """Whether a solver may count on the posterior to have a single mode."""
    has_level: ClassVar[bool] = True
    """Whether the likelihood changes when a constant is added to every row's predictor.

    Those of a Cox model and of a choice among categories do not.
    """
    is_partial: ClassVar[bool] = False
    """Whether it has a term for each event, which compares rows, so that they cannot be merged."""
    is_timed: ClassVar[bool] = False
    """Whether the outcome is a time, which may be censored."""
    allows_single_rows: ClassVar[bool] = False
    """Whether each row can have a random effect of its own, since its mean fixes its variance."""
    for_overdispersion: ClassVar[str] = ""
    """What to write for a model that allows for more variance, if there is one."""
    mean_needs_nuisance: ClassVar[bool] = False
    """Whether its `mean` depends on a parameter in which groups may differ, such as a variance of logs."""
    has_risks: ClassVar[bool] = False
    """Whether its `mean` is a probability."""

    y: Array
    frequencies: Array | None = field(default=None, kw_only=True)
    """How many alike observations each row stands for, if that is not one."""
    weights: Array | None = field(default=None, kw_only=True)
    """Any sampling weights, with the mean 1 over the observations."""

    @classmethod
    @abstractmethod
    def read(cls, given: OutcomeInput) -> OutcomeReading:
        """Read the outcome, and refuse values that it cannot have."""

    @property
    @abstractmethod
    def level(self) -> Array | float:
        """Where the pilot fit shrinks the predictor to: one number or, under the identity link, `y`."""

    @abstractmethod
    def latent_sd(self, aux_params: Array) -> float:
        """Return the SD of one row's error on the scale of `eta`, which scales the default prior.

        Here `aux_params` is one point, with no leading axes.
        """

    @abstractmethod
    def logp(self, eta: Array, aux_params: Array) -> Array:
        """Return the log density of each row, less its `log_normalizer`."""

    @abstractmethod
    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        """Return the outcome's distribution in PyMC, given a variable for each of the `aux_priors`."""

    def observe(self, name: str, eta: TensorVariable, aux_params: Tensors) -> None:
        """Add the outcome to the open PyMC model."""
        self.distribution(eta, aux_params).add(name, self.multipliers)

    def aux_priors(self, hyper: Hyperparameters) -> list[ParameterPrior]:
        """Return the prior of each auxiliary variable, such as a residual variance."""
        return []

    def mean(
        self, eta: Array, variance: Array | float, aux_params: Array, library: ModuleType
    ) -> Array:
        """Return each row's mean outcome for one trial or unit of exposure, in NumPy or PyTensor.

        It is averaged over normal random effects that add some `variance` to `eta`.
        """
        raise NotImplementedError

    def inverse_link(self, eta: Expression) -> Expression | None:
        """Return the `mean` as a hypothesis would write it, if that depends on `eta` alone."""
        return None

    def moved_to(self, design: Array, cells: NDArray[np.signedinteger] | None) -> Self:
        """Return the likelihood of its rows, if they had another design (rows, p) and other cells."""
        return self

    @property
    def mean_columns(self) -> Sequence[Array]:
        """All by which the `mean` of its rows differs, but for `eta`."""
        return ()

    def error_variance(self, aux_params: Sequence[Expression]) -> Expression:
        """Return the variance of a row's error on the scale of `eta`, for `R2`."""
        if self.aux_priors(Hyperparameters()):
            raise TermError("uses R2, but this family does not say what its error variance is.")
        return number(self.latent_sd(np.empty(0)) ** 2)

    def by_observation(self, terms: Array) -> Array:
        """Turn the log densities of the rows into those that the PyMC model has."""
        return terms if self.multipliers is None else terms * self.multipliers

    @property
    def log_jacobian(self) -> float:
        """What turns the log density of all `y` into that of the outcomes, if those were transformed."""
        return 0.0

    @property
    def rows_each(self) -> int:
        """How many consecutive rows hold one observation."""
        return 1

    @property
    def observations(self) -> Array:
        """How many each row stands for, if it has no count and no weight."""
        return np.broadcast_to(1.0, len(self.y))

    def log_normalizer(self, aux_params: Array) -> Array | float:
        """Return any part of each row's log density that `logp` leaves out, being free of `eta`."""
        return 0.0

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        """Return the derivatives of each row's log density by its `eta`; here by central differences."""
        typical = np.median(aux_params, axis=tuple(range(aux_params.ndim - 1)))
        step = _STEP * self.latent_sd(typical)
        below, at, above = (self.logp(eta + k * step, aux_params) for k in (-1, 0, 1))
        return Derivatives((above - below) / (2 * step), (2 * at - above - below) / step**2)

    def pearson(self, eta: Array, aux_params: Array) -> Pearson | None:
        """Return residuals of variance 1 by the model, if their dispersion can differ from that."""
        return None

    def residuals_to_test(self, eta: Array, aux_params: Array) -> Array | None:
        """Return standardised residuals, where a row's own curvature would not standardise its score."""
        return None

    @cached_property
    def multipliers(self) -> Array | None:
        """What multiplies each row's log density, if that is not one."""
        return product_of(self.frequencies, self.weights)

    def total(self, values: Array) -> float:
        """Return the sum of some values over the observations."""
        return float(values.sum() if self.multipliers is None else values @ self.multipliers)

    @property
    def cases(self) -> float:
        """The sample size of a small-sample correction."""
        return len(self.y) if self.frequencies is None else float(self.frequencies.sum())

    @property
    def shown(self) -> Array:
        """The outcomes as a plot shows them."""
        return self.y

    @property
    def columns(self) -> dict[str, Array]:
        """The fields that hold a number for each row."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: x for name, x in values.items() if isinstance(x, np.ndarray)}

    def taking(self, rows: NDArray[np.intp]) -> Self:
        """Return the likelihood of some rows."""
        taken: dict[str, Any] = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, **taken)
