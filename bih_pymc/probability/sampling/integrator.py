"""The mass of a hypothesis by adaptive importance sampling around a density's modes.

The mass is a ratio of two integrals of the unnormalised density. The numerator runs over the *event*,
which is the hypothesis or its complement. The denominator runs over all points, and is the marginal
likelihood, or *evidence*. With equalities the numerator runs over the surface on which they hold, and
the ratio is their density, as the Savage-Dickey ratio needs it. `density.py` says what *points*, *values*
and *whitened* mean.

Step 1 is taken once. The denominator then takes the others, and after it each numerator:

1. Whiten the density by its draws or by its curvature, and integrate any random effects out
   (`Density.whitened`). All lengths are then in SDs.
2. Find the modes. `mode_search.py` chooses the starts for the whole density, and `event_modes.py`
   those for an event, which is a union of *pieces* (`constraints.py`). `modes.py` optimises from the
   starts by the steps of `sqp.py`, and merges those that meet.
3. At each mode, take a *chart*: coordinates in which the equalities hold and the inequalities are
   planes (`charts.py`). There take Laplace's normal, truncated to the planes (`components.py`).
4. Mix these normals with wider ones, which keep the largest weights down (Hesterberg, 1995; `mixture.py`).
5. Draw from the mixture, and weight each point in the event by the density over that of the whole
   mixture: the balance heuristic for a deterministic mixture (Owen & Zhou, 2000). A truncated normal
   is itself drawn with weights, which multiply in. The mean weight estimates the integral (`integral.py`).
6. While the weights are uneven, refit the mixture to them and draw anew. Otherwise draw more, until
   the error is small enough or the `SamplingBudget` is spent.

For a fixed proposal and sample size each integral is unbiased. The mass is only consistent, since it is
a ratio, and since the sample decides when to stop.

Two kinds of density take a shorter way. One that gives `Structure.linear_values`, as a GLM's does, has
one known mode, and under linear constraints needs one start a piece and a narrower mixture. One that
`integrates_effects` is costly to evaluate, and gets fewer starts and smaller samples.

Importance sampling fails by missing mass, and its standard error does not show that. So an estimate
must also pass these checks:

- No few weights carry the sum, and their tail is light (`ImportanceSample.is_reliable`).
- The mixture covers the density's own draws, and the ends of random walks (`Integral.checked_estimate`).
- The search shows no sign of further modes (`may_have_more_modes`, `ModeSearch.is_exhaustive`).
- The event's modes do not lead to a mode that the denominator lacks (`Integrator.mass`).

A check that adaptation cannot mend raises `UnsuitedError`. `choice.py` then turns to counted draws or
to sequential Monte Carlo (SMC), and `weighted.py` to chains. The error carries any mass that was seen
by then, as a `partial_estimate`. It is rough, but it shows mass that SMC must not miss.
"""

import math
from contextlib import suppress
from functools import cached_property

import numpy as np

from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.probability.budget import NUTS_GRADIENTS, WORK_PER_SECOND
from bih_pymc.probability.constants import HALF_VARIANCE
from bih_pymc.probability.density import Density, UnsuitedError, numerical_guard
from bih_pymc.probability.estimate import ROUGHEST, Effort, Estimate
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling.event_modes import event_modes
from bih_pymc.probability.sampling.integral import Integral, SamplingBudget
from bih_pymc.probability.sampling.mixture import MixtureProposal
from bih_pymc.probability.sampling.mode_search import ModeSearch
from bih_pymc.probability.sampling.modes import may_have_more_modes

_LEAST_EVALUATIONS = 5_000
"""About what the searches for modes and the first samples take."""
_LOG_SMALL_MASS = math.log(1e-3)
"""A mode within an event of less mass is too light to change the denominator, even if that missed it."""


class Integrator:
    """Importance sampling of one density. All hypotheses share its modes and its denominator.

    `density` is as it was given. The integrals are of `search.density`, its whitened form.
    """

    def __init__(self, density: Density, rng: np.random.Generator) -> None:
        self.density, self.search, self.rng = density, ModeSearch(density, rng), rng
        self._failure = ""
        """Why the denominator failed, so that the next hypothesis does not try it again."""
        self._events: dict[tuple[Hypothesis, bool], Integral] = {}

    @numerical_guard()
    def mass(self, hypothesis: Hypothesis, effort: Effort, is_complement: bool = False) -> Estimate:
        """Return the mass of a hypothesis or of its complement, or the density at its equalities."""
        half = effort.scaled(HALF_VARIANCE)
        denominator = self._denominator(hypothesis, is_complement, half)
        event = self._over_event(hypothesis, is_complement)
        numerator = self._checked(event, effort.beside(denominator), denominator)
        is_small = (numerator / denominator).log_value <= _LOG_SMALL_MASS
        if (hypothesis.has_equality or not is_small) and self._add_modes_near(event):
            del self._over_all
            denominator = self._denominator(hypothesis, is_complement, half)
        return numerator / denominator

    def _checked(self, event: Integral, effort: Effort, denominator: Estimate) -> Estimate:
        """Return the integral over an event. A failed check reports what it has seen, over a denominator."""
        draws, constraints = self.search.reference_draws, event.proposal.constraints
        if constraints.n_equalities:  # No draw lies on an equality, so none can check its proposal.
            draws = draws[:0]
        elif len(draws):
            draws = draws[constraints.holds(draws)]
        try:
            estimate = event.checked_estimate(effort, draws, self.search.may_have_funnel)
            if may_have_more_modes(event.proposal.modes):
                raise UnsuitedError("Some modes within the hypothesis may not have been found.")
        except UnsuitedError as error:
            raise UnsuitedError(str(error), event.partial_estimate(denominator)) from None
        return estimate

    def integral(self, hypothesis: Hypothesis, effort: Effort, is_complement: bool) -> Estimate:
        """Return the numerator of `mass` alone. A later call refines the same sample."""
        if not hypothesis.parameters:
            return self.evidence(effort)
        if (key := (hypothesis, is_complement)) not in self._events:
            self._events[key] = self._over_event(*key)
        return self._checked(self._events[key], effort, Estimate(0.0))

    def can_improve_on(self, error: float, effort: Effort) -> bool:
        """Return whether the call's budget holds the points for two integrals with a smaller error."""
        if not (self.density.has_draws and math.isfinite(error)):
            return True
        return effort.budget.for_precision(self.density.work) > _LEAST_EVALUATIONS + 4 / error**2

    def density_for_smc(self, hypothesis: Hypothesis) -> Density | None:
        """Return the density in which SMC can move towards a hypothesis, if there is one."""
        return None if hypothesis.has_atom else self.density

    def reweighted(self, density: Density) -> "Integrator":
        """Return the sampler of a density that is so like this one that their proposal can be shared."""
        other = Integrator(density, self.rng)
        other.search = self.search.shared_with(density)
        return other

    def evidence(self, effort: Effort) -> Estimate:
        """Return the integral of the whole density. A later call refines the same sample."""
        if self._failure:
            raise UnsuitedError(self._failure)
        try:
            with numerical_guard():
                draws = self.search.reference_draws
                # Draws of the whole density show hidden mass better than random walks do.
                needs_walks = self.search.may_have_funnel and not len(draws)
                estimate = self._over_all.checked_estimate(effort, draws, needs_walks)
                if not self.search.is_exhaustive:
                    seen = self._over_all.partial_estimate()
                    raise UnsuitedError("Some modes may not have been found.", seen)
        except UnsuitedError as error:
            self._failure = str(error)
            raise
        return estimate

    def weighted_points(self, effort: Effort) -> Weighted:
        """Return the points (n, d) behind the `evidence`, with their log weights."""
        self.evidence(effort)
        return Weighted(self._over_all.sample.points, self._over_all.sample.log_weights)

    @numerical_guard()
    def draws(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Array:
        """Return `size` points within a hypothesis, with any effects, by importance resampling."""
        # The integrals are estimated, roughly, only so that their mixtures are adapted and checked.
        self.evidence(Effort(0.1, rng, refinement=0.3))
        if not hypothesis.parameters:
            return self._over_all.resample(size, rng)
        event = self._over_event(hypothesis, is_complement=False)
        no_draws, effort = self.search.reference_draws[:0], Effort(0.1, rng, refinement=0.2)
        event.checked_estimate(effort, no_draws, self.search.may_have_funnel)
        return event.resample(size, rng)

    @cached_property
    def _over_all(self) -> Integral:
        return self._integral(self.search.proposal)

    def _over_event(self, hypothesis: Hypothesis, is_complement: bool) -> Integral:
        """Find the modes within an event, and draw a first sample around them."""
        search, on_values = self.search, hypothesis.renumbered(self.density.positions)
        constraints = search.constraints(on_values, is_complement)
        modes = event_modes(search, constraints)
        return self._integral(search.proposal_around(*search.with_small_scales(constraints, modes)))

    def _integral(self, proposal: MixtureProposal) -> Integral:
        """Begin an integral, with a budget of about five seconds or one run of NUTS, whichever is more.

        The sizes are empirical. They bear on the time alone, since a sample grows until it is precise.
        """
        density, per_second = self.search.density, WORK_PER_SECOND / self.density.work
        dimension, limit = len(density.chol), max(NUTS_GRADIENTS, 5 * per_second)
        usual_size = 1000 + 50 * dimension  # Enough to fit a covariance to, if it comes to that.
        if density.integrates_effects:  # Each point takes many evaluations of the model.
            for_aim = per_second / 8
            if density.has_normal_effects:
                # Their points are cheaper, and so many mostly reach the aim.
                for_aim = min(2 * per_second, 7000 * density.evaluations_per_point)
            budget = SamplingBudget(usual_size // 5, for_aim, 2 * limit)
        elif proposal.constraints.is_unimodal:  # The nearer to normal, the fewer points will do.
            size = min(256 + 4000 * self.search.non_normality.log_weight_sd, usual_size)
            budget = SamplingBudget(int(size), limit, limit)
        else:
            budget = SamplingBudget(usual_size, max(NUTS_GRADIENTS / 2, per_second), limit)
        return Integral(density, proposal, budget, self.rng)

    def _denominator(self, hypothesis: Hypothesis, is_complement: bool, effort: Effort) -> Estimate:
        """Return the `evidence`. If uneven weights spoil it, put a partial estimate of the mass in the error.

        The modes within the event still count then, and SMC may miss one of them.
        """
        try:
            return self.evidence(effort)
        except UnsuitedError as error:
            error.partial_estimate = None  # It was one of the evidence, and not of the mass.
            with suppress(UnsuitedError), numerical_guard():
                whole = self._over_all
                if not whole.sample.is_reliable and (denominator := whole.partial_estimate()):
                    event = self._over_event(hypothesis, is_complement)
                    with suppress(UnsuitedError):
                        event.estimate(Effort(ROUGHEST, effort.rng))
                    error.partial_estimate = event.partial_estimate(denominator)
            raise

    def _add_modes_near(self, event: Integral) -> bool:
        """Search on from an event's modes where the denominator hardly covers them; True if it gains a mode."""
        if self.search.has_one_known_mode:
            return False
        points = np.array([mode.point for mode in event.proposal.modes])
        # Such a point would weigh e**3, or 20, times as much as any that was drawn.
        is_uncovered = self._over_all.log_weight_excess(points, self.rng) > 3
        return self.search.add_modes_from(points[is_uncovered])
