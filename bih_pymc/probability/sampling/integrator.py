"""The mass of a hypothesis by adaptive importance sampling around a density's modes.

The mass is a ratio of two integrals of the unnormalised density: over the *event* (the hypothesis or
its complement), and over all points. With equalities, the first runs over the surface on which they
hold, and the ratio is their density. The second alone is the marginal likelihood, or *evidence*.
Each integral takes the same steps:

1. Whiten the density by its draws or by its curvature, and integrate any random effects out
   (`Density.whitened`). All lengths are then in SDs.
2. Find the modes. `mode_search.py` chooses the starts for the whole density, and `event_modes.py`
   those for an event, which is a union of *pieces* (`constraints.py`). `modes.py` optimises. A
   density that promises a single mode (`Structure.linear_values`) needs one start a piece.
3. At each mode, take coordinates in which the equalities hold and the inequalities are planes
   (`charts.py`), and there Laplace's normal approximation, truncated to them (`proposals.py`).
4. Mix these normals with wider ones, which bound the weights (Hesterberg, 1995; `mixture.py`).
5. Draw from the mixture, and weight each point in the event by the density over that of the whole
   mixture (Owen & Zhou, 2000). The mean weight estimates the integral (`integral.py`).
6. While the weights are uneven, refit the mixture to them and draw anew. Otherwise draw more, until
   the error is small enough or the budget is spent.

Importance sampling fails by missing mass, and its standard error does not show that. So an estimate
must also pass these checks:

- No few weights carry the sum, and their tail is light (`ImportanceSample.is_reliable`).
- The mixture reaches the density's own draws, and the ends of random walks (`Integral.checked`).
- The search shows no sign of further modes (`may_have_more_modes`, `ModeSearch.is_exhaustive`).
- The event's modes do not lead to a mode that the denominator lacks (`Integrator.mass`).

A check that adaptation cannot mend raises `UnsuitedError`. `choice.py` then turns to counted draws or
to sequential Monte Carlo, and `weighted.py` to chains.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np

from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.probability.constants import HALF_VARIANCE
from bih_pymc.probability.density import WORK_PER_SECOND, Density, UnsuitedError
from bih_pymc.probability.estimate import ROUGHEST, Effort, Estimate
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling.event_modes import event_modes
from bih_pymc.probability.sampling.integral import Integral, SamplingBudget
from bih_pymc.probability.sampling.mixture import MixtureProposal
from bih_pymc.probability.sampling.mode_search import ModeSearch
from bih_pymc.probability.sampling.modes import may_have_more_modes

_NUTS_GRADIENTS = 100_000
"""About how many gradients NUTS takes for four chains, which is what a user expects to wait for."""


@contextmanager
def guarded() -> Iterator[None]:
    """Let far points overflow, which gives them no weight, and give up if they spoil a matrix."""
    try:
        with np.errstate(all="ignore"):
            yield
    except np.linalg.LinAlgError as error:
        raise UnsuitedError("A covariance or a Hessian is singular.") from error


class Integrator:
    """Importance sampling of one density. All hypotheses share its modes and its denominator."""

    def __init__(self, density: Density, rng: np.random.Generator) -> None:
        self.density, self._rng = density, rng
        self._search = ModeSearch(density, rng)
        self._failure = ""
        """Why the denominator failed, so that the next hypothesis does not try it again."""

    def evidence(self, effort: Effort) -> Estimate:
        """Return the integral of the whole density."""
        if self._failure:
            raise UnsuitedError(self._failure)
        try:
            with guarded():
                draws = self._search.reference_draws
                # Draws of the whole density show hidden mass better than random walks do.
                needs_walks = self._search.may_hide_mass and not len(draws)
                estimate = self._whole.checked(draws, effort, needs_walks)
                if not self._search.is_exhaustive:
                    raise UnsuitedError("Some modes may not have been found.", self._whole.rough)
        except UnsuitedError as error:
            self._failure = str(error)
            raise
        return estimate

    def mass(self, hypothesis: Hypothesis, effort: Effort, is_complement: bool = False) -> Estimate:
        """Return the mass of a hypothesis or of its complement, or the density at its equalities."""
        half = effort.scaled(HALF_VARIANCE)
        whole = self._denominator(hypothesis, is_complement, half)
        # The numerator may have all of the variance that the denominator has left.
        rest = effort.scaled(math.sqrt(1 - min(whole.mcse, half.aim) ** 2 / effort.aim**2))
        with guarded():
            integral = self._integral(hypothesis, is_complement)
            try:
                part = self._numerator(integral, hypothesis, rest)
            except UnsuitedError as error:
                raise UnsuitedError(str(error), integral.rough and integral.rough / whole) from None
            # A missed mode within an event of less than this mass would not change the denominator.
            may_matter = hypothesis.has_equality or part.log_value > whole.log_value + math.log(
                1e-3
            )
            if may_matter and self._reveals_a_mode(integral):
                del self._whole
                whole = self._denominator(hypothesis, is_complement, half)
        return part / whole

    def weighted(self, effort: Effort) -> Weighted:
        """Return the points (n, d) behind the `evidence`, with their log weights."""
        self.evidence(effort)
        return Weighted(self._whole.sample.points, self._whole.sample.log_weights)

    def draws(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Array:
        """Return `size` points within a hypothesis, with any effects, by importance resampling."""
        # The integrals are estimated only so that their mixtures are adapted and checked.
        self.evidence(Effort(0.1, rng, 0.3))
        with guarded():
            if not hypothesis.parameters:
                return self._whole.resample(size, rng)
            integral, search = self._integral(hypothesis, is_complement=False), self._search
            integral.checked(
                search.reference_draws[:0], Effort(0.1, rng, 0.2), search.may_hide_mass
            )
            return integral.resample(size, rng)

    def has_modes(self) -> bool:
        """Return whether the search finds more than one mode of some weight."""
        with suppress(UnsuitedError), guarded():
            return self._search.has_modes()
        return False

    def misses_a_mode(self) -> bool:
        """Return whether a mode of some weight holds none of the density's draws."""
        with suppress(UnsuitedError), guarded():
            return self._search.misses_a_mode()
        return False

    @cached_property
    def _whole(self) -> Integral:
        """The integral over all points."""
        return self._sampled(self._search.proposal)

    def _integral(self, hypothesis: Hypothesis, is_complement: bool) -> Integral:
        """Find the modes within an event, and draw a first sample around them."""
        search = self._search
        constraints = search.constraints(
            hypothesis.renumbered(self.density.positions), is_complement
        )
        return self._sampled(search.proposal_around(constraints, event_modes(search, constraints)))

    def _sampled(self, proposal: MixtureProposal) -> Integral:
        """Begin an integral, with a budget of five seconds or one run of NUTS, whichever is more."""
        density, per_second = self._search.density, WORK_PER_SECOND / self.density.work
        size, most = len(density.chol), max(_NUTS_GRADIENTS, 5 * per_second)
        if density.is_nested:  # Each point takes many evaluations of the model.
            budget = SamplingBudget(200 + 10 * size, per_second / 8, 2 * most)
        elif proposal.constraints.is_unimodal:  # The nearer to normal, the fewer points will do.
            first = min(256 + 4000 * self._search.log_weight_sd, 1000 + 50 * size)
            budget = SamplingBudget(int(first), most, most)
        else:
            budget = SamplingBudget(1000 + 50 * size, max(_NUTS_GRADIENTS / 2, per_second), most)
        return Integral(density, proposal, budget, self._rng)

    def _numerator(self, integral: Integral, hypothesis: Hypothesis, effort: Effort) -> Estimate:
        """Return the integral over an event, checked against the draws that lie in it."""
        draws = self._search.reference_draws[: 0 if hypothesis.has_equality else None]
        if len(draws):
            draws = draws[integral.proposal.constraints.holds(draws)]
        estimate = integral.checked(draws, effort, self._search.may_hide_mass)
        if may_have_more_modes(integral.proposal.modes):
            raise UnsuitedError("Some modes within the hypothesis may not have been found.")
        return estimate

    def _denominator(self, hypothesis: Hypothesis, is_complement: bool, effort: Effort) -> Estimate:
        """Return the `evidence`. If uneven weights spoil it, the error carries a rough mass.

        The modes within the event still count then, and sequential Monte Carlo may miss one of them.
        """
        try:
            return self.evidence(effort)
        except UnsuitedError as error:
            error.rough = None
            with suppress(UnsuitedError), guarded():
                if not self._whole.sample.is_reliable and (whole := self._whole.rough):
                    integral = self._integral(hypothesis, is_complement)
                    with suppress(UnsuitedError):
                        integral.estimate(Effort(ROUGHEST, effort.rng))
                    error.rough = integral.rough and integral.rough / whole
            raise

    def _reveals_a_mode(self, integral: Integral) -> bool:
        """Search on from those of an event's modes that the denominator's mixture hardly reaches."""
        if self._search.is_unimodal:
            return False
        points = np.array([mode.point for mode in integral.proposal.modes])
        # Such a point would weigh e**3, or 20, times as much as any that was drawn.
        return self._search.finds_more_from(points[self._whole.excess(points, self._rng) > 3])
