"""Recognise the priors under which a mass is exact. They are tried in this order:

1. Normal: the parameters are a linear map of normal variables, which is read off at unit vectors.
2. Exchangeable: swapping the parameters of an order changes the density of no probed draw.
3. Independent: each parameter has a fixed distribution that SciPy knows, which allows quadrature.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import product

import numpy as np
import scipy
from pymc.logprob.basic import conditional_logp
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from bih_pymc.errors import ModelError
from bih_pymc.graphs.batches import Batched, Draws, RandomGraphError, shape_of
from bih_pymc.graphs.forms import affine_fit, distribution_name, is_polynomial
from bih_pymc.graphs.forward import Forward
from bih_pymc.graphs.internals import default_transform
from bih_pymc.graphs.supports import is_reached
from bih_pymc.hypotheses import Array, Hypothesis, linked, matrix_form
from bih_pymc.probability.constants import RANK_TOLERANCE
from bih_pymc.probability.estimate import Effort, Mass
from bih_pymc.probability.independent.marginals import Marginal, independent_mass
from bih_pymc.probability.normal.gaussian import Gaussian, exchangeable_mass
from bih_pymc.probability.normal.mixture import NormalMixture

MARGINALS: dict[str, Callable[..., Marginal]] = {
    "normal": lambda mu, sigma: Marginal(scipy.stats.norm, (mu, sigma)),
    "halfnormal": lambda low, sigma: Marginal(scipy.stats.halfnorm, (low, sigma)),
    "lognormal": lambda mu, sigma: Marginal(scipy.stats.lognorm, (sigma, 0, np.exp(mu))),
    "t": lambda nu, mu, sigma: Marginal(scipy.stats.t, (nu, mu, sigma)),
    "cauchy": lambda mu, scale: Marginal(scipy.stats.cauchy, (mu, scale)),
    "laplace": lambda mu, scale: Marginal(scipy.stats.laplace, (mu, scale)),
    "logistic": lambda mu, scale: Marginal(scipy.stats.logistic, (mu, scale)),
    "exponential": lambda scale: Marginal(scipy.stats.gamma, (1, 0, scale)),
    "gamma": lambda shape, scale: Marginal(scipy.stats.gamma, (shape, 0, scale)),
    "invgamma": lambda shape, scale: Marginal(scipy.stats.invgamma, (shape, 0, scale)),
    "beta": lambda a, b: Marginal(scipy.stats.beta, (a, b)),
    "uniform": lambda low, high: Marginal(scipy.stats.beta, (1, 1, low, high - low)),
}
"""SciPy's form of PyMC's distributions, by the name of their operator."""

# Each maps standard normal noise and the distribution's parameters to a draw.
_NORMALS: dict[str, Callable[..., Array]] = {
    "normal": lambda z, mu, sigma: mu + sigma * z,
    "multivariate_normal": lambda z, mu, cov: mu + (np.linalg.cholesky(cov) @ z[..., None])[..., 0],
}
_MOST_NORMALS = 2_000
"""The linear map is dense, and takes one run of the graph for each normal variable."""


def is_independent_copies(variable: TensorVariable) -> bool:
    """Return whether all elements of a variable are drawn alike and apart, given its parents."""
    op = variable.owner.op
    if not isinstance(op, RandomVariable) or op.ndim_supp:
        return False
    return all(all(param.type.broadcastable) for param in op.dist_params(variable.owner))


class Recognition:
    """The exact routes for some parameters, whose prior is that of their forward draws."""

    def __init__(self, forward: Forward, positions: Sequence[int]) -> None:
        self.forward, self.view = forward, forward.view
        self._vector = self.view.vector(positions)
        self._named = self.view.batched([self._vector])
        places = self.view.parameters.locate(positions)
        self._slots = [(self.view.quantities[name], k) for name in places for k in places[name]]
        self._are_free = all(variable in forward.shapes for variable, _ in self._slots)

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass | None:
        """Return the mass of a hypothesis on the parameters, numbered from 0, if it is exact."""
        if self.normal:
            _require_variation(self.normal.mixture, hypothesis)
            return self.normal.mass(hypothesis, effort)
        if self.is_exchangeable(hypothesis):
            return exchangeable_mass(hypothesis, effort)
        marginals = self._marginals(hypothesis)
        return independent_mass(marginals, hypothesis) if marginals else None

    @cached_property
    def normal(self) -> Gaussian | None:
        """The parameters' distribution, if they are linear in normal variables."""
        shapes = self.forward.shapes
        size = int(sum(np.prod(shape) for shape in shapes.values()))
        if size > _MOST_NORMALS or not all(distribution_name(v.owner) in _NORMALS for v in shapes):
            return None
        params = [param for v in shapes for param in v.owner.op.dist_params(v.owner)]
        if not is_polynomial([self._vector, *params], shapes, self.view.model.observed_RVs):
            return None
        # A polynomial that is linear at random points is linear everywhere.
        probes = np.random.default_rng(0).standard_normal((60, size))
        probes[30:] *= 30
        try:
            mean, factor, predicted, actual = affine_fit(self._from_noise, probes)
        except (RandomGraphError, np.linalg.LinAlgError):
            return None
        tolerance = 1e-6 * np.linalg.norm(factor, axis=1) + 1e-12 * np.abs(mean)
        is_linear = (np.abs(actual - predicted) <= tolerance).all()
        return Gaussian(NormalMixture.normal(mean, factor)) if is_linear else None

    def _from_noise(self, noise: Array) -> Array:
        """Return the parameters that rows of standard normal noise give, if all draws are normal."""
        draws: dict[TensorVariable, Array] = {}
        for variable, shape in self.forward.shapes.items():
            z, noise = np.hsplit(noise, [int(np.prod(shape))])
            params = self.forward.dist_params(variable, draws, len(z))
            draws[variable] = _NORMALS[distribution_name(variable.owner)](
                z.reshape(-1, *shape), *params
            )
        return self._named(draws, len(noise))[0]

    def is_exchangeable(self, hypothesis: Hypothesis) -> bool:
        """Test whether the prior is blind to swaps among the parameters that an order links."""
        if not hypothesis.is_order or not self._is_untied:
            return False
        holders = {self._slots[position][0] for position in hypothesis.parameters}
        if self._are_free and len(holders) == 1 and is_independent_copies(holders.pop()):
            return True
        rows = [row for region in hypothesis.regions for row in region.linear]
        for block in linked(row.parameters for row in rows):
            members = sorted({position for k in block for position in rows[k].parameters})
            # One swap and one cycle generate all permutations.
            for permuted in ([members[1], members[0], *members[2:]], [*members[1:], members[0]]):
                candidates = self._permuted_draws(members, permuted)
                if not any(self._is_symmetry(draws, members, permuted) for draws in candidates):
                    return False
        return True

    @cached_property
    def _probe(self) -> tuple[Draws, Array, Array]:
        """Some draws, with their log densities and parameters."""
        size = int(np.clip(2e4 / self.forward.cost, 20, 1000))
        draws = self.forward.draw(np.random.default_rng(0), size)
        return draws, self._log_density(draws, size), self._named(draws, size)[0]

    @cached_property
    def _is_untied(self) -> bool:
        if self._are_free and all(isinstance(v.owner.op, RandomVariable) for v, _ in self._slots):
            return all(variable.dtype.startswith("float") for variable, _ in self._slots)
        return bool(np.diff(np.sort(self._probe[2], axis=1), axis=1).all())

    @cached_property
    def _terms(self) -> tuple[dict[TensorVariable, TensorVariable], Batched]:
        values = {variable: variable.type() for variable in self.forward.variables}
        model = self.view.model
        observed = set(model.observed_RVs).intersection(ancestors(values))
        above = {variable: model.rvs_to_values[variable] for variable in observed}
        terms = conditional_logp(values | above, warn_rvs=False)
        return values, Batched([*values.values()], [sum(terms[v].sum() for v in values.values())])

    @cached_property
    def _reached(self) -> Batched:
        """Whether each joint variable is in its support; a Dirichlet's density ignores its total."""
        joint = (v for v in self.forward.variables if getattr(v.owner.op, "ndim_supp", 0))
        checks = [is_reached(transform, v) for v in joint if (transform := default_transform(v))]
        return self.view.batched(checks)

    def _log_density(self, draws: Draws, size: int) -> Array:
        values, total = self._terms
        (logp,) = total({values[variable]: draws[variable] for variable in values}, size)
        return np.where(np.all(self._reached(draws, size), axis=0), logp, -np.inf)

    def _permuted_draws(self, members: list[int], permuted: list[int]) -> Iterator[Draws]:
        """Yield the draws with the parameters permuted, in each way that could do so."""
        draws = self._probe[0]
        pairs = [(self._slots[a], self._slots[b]) for a, b in zip(members, permuted, strict=True)]
        ways = [pairs] if self._are_free else []
        if len(holders := {variable for (variable, _), _ in pairs}) == 1:
            # In a hierarchy, the variables that share the holder's shape move with it.
            shape = shape_of(holders.pop())
            alike = [v for v in self.forward.shapes if self.forward.shapes[v] == shape]
            ways.append([((v, i), (v, j)) for v, ((_, i), (_, j)) in product(alike, pairs)])
        for way in ways:
            flat = {v: values.reshape(len(values), -1) for v, values in draws.items()}
            new = {v: values.copy() for v, values in flat.items()}
            for (to, i), (source, j) in way:
                new[to][:, i] = flat[source][:, j]
            yield {v: values.reshape(draws[v].shape) for v, values in new.items()}

    def _is_symmetry(self, draws: Draws, members: list[int], permuted: list[int]) -> bool:
        _, logp, named = self._probe
        expected, usable = named.copy(), np.isfinite(logp)
        expected[:, members] = named[:, permuted]
        same = partial(np.allclose, rtol=RANK_TOLERANCE)
        return bool(
            usable.sum() >= 10
            and same(self._log_density(draws, len(logp))[usable], logp[usable], atol=RANK_TOLERANCE)
            and same(self._named(draws, len(logp))[0][usable], expected[usable], atol=0)
        )

    def _marginals(self, hypothesis: Hypothesis) -> dict[int, Marginal] | None:
        """Return the distribution of each parameter, if they are independent and known."""
        marginals = {}
        for position in hypothesis.parameters:
            variable, index = self._slots[position]
            family, shape = distribution_name(variable.owner), self.forward.shapes.get(variable)
            # The shares of one Dirichlet are ordered as the gamma variables that make them.
            shares = family == "dirichlet" and variable.ndim == 1 and hypothesis.is_order
            shares &= len({self._slots[k][0] for k in hypothesis.parameters}) == 1
            if (
                shape is None
                or self.forward.parents(variable)
                or not (shares or family in MARGINALS)
            ):
                return None
            params = self.forward.dist_params(variable, {}, 1)
            values = [float(np.broadcast_to(x[0], shape).flat[index]) for x in params]
            marginal = partial(MARGINALS["gamma"], scale=1) if shares else MARGINALS[family]
            marginals[position] = marginal(*values)
        return marginals


def _require_variation(mixture: NormalMixture, hypothesis: Hypothesis) -> None:
    """Refuse constraints that the model's structure already decides."""
    size, ties = len(mixture.origin), hypothesis.equalities
    rows = {row for region in hypothesis.regions for row in region.linear}
    matrix, _ = matrix_form([*ties, *rows], range(size))
    scales = np.abs(matrix) @ np.linalg.norm(mixture.basis, axis=1)
    whitened = matrix @ mixture.basis / np.maximum(scales, 1e-300)[:, None]
    axes, triangle = np.linalg.qr(whitened[: len(ties)].T)
    rest = whitened[len(ties) :] - whitened[len(ties) :] @ axes @ axes.T
    lengths = [*np.abs(np.diagonal(triangle)), *np.linalg.norm(rest, axis=1)]
    if len(lengths) < len(matrix) or min(lengths, default=1.0) < 1e-10:
        raise ModelError(
            f"The model itself fixes a quantity that {hypothesis.name} constrains, or ties two "
            "of them. Leave that constraint out."
        )
