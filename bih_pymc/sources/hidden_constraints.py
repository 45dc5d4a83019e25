"""Signs that a model held a constraint which its prior draws ignore.

PyMC draws from the prior without transforms and Potentials. A constraint in one of those leaves a
region with prior draws and no posterior draws. So do clear data, and the draws cannot tell which.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Values

type Restrictions = Mapping[str, NDArray[np.bool_]]
"""What all posterior draws satisfy, in words, and the prior draws that satisfy it too."""

_NEAREST = 100
"""So many draws are few enough to lie in the tail of a usual 4,000, and enough to show its shape."""
_CROWDED = 25
"""Of the draws nearest to a boundary, a tail puts some 9 in the nearer half, a hard one 35 or more."""
_FEWEST_KEPT = 30
"""With fewer draws, a share has no normal error to be tested by."""
_MOST_SHIFT = 3.0
"""In standard errors. Chance passes it 3 times in 1,000."""


def rises(draws: Array, axis: int) -> NDArray[np.bool_]:
    """Return, by chain and draw, whether a variable increases along an axis."""
    return (np.diff(draws, axis=axis) > 0).all(axis=tuple(range(2, draws.ndim)))


def require_no_hard_boundary(hypothesis: Hypothesis, prior: Values, posterior: Values) -> None:
    """Refuse a posterior that crowds against a boundary which only the prior draws cross."""
    for distances in _uncrossed(hypothesis, prior, posterior):
        nearest = np.unique(distances)[:_NEAREST]
        if len(nearest) == _NEAREST and np.count_nonzero(nearest < nearest[-1] / 2) >= _CROWDED:
            raise ModelError(
                f"The posterior draws stop at a boundary of {hypothesis.name} that the prior "
                "draws cross. The model seems to hold that constraint in a transform or a "
                "Potential, which prior draws ignore. Sample it without the constraint."
            )


def require_no_hidden_constraint(
    hypothesis: Hypothesis, prior: Values, posterior: Values, restrictions: Restrictions
) -> None:
    """Refuse draws that leave room for a constraint which would change the complexity."""
    if any(True for _ in _uncrossed(hypothesis, prior, posterior)):
        raise _unsettled(f"lie on one side of a boundary of {hypothesis.name}")
    for words, kept in restrictions.items():
        if not kept.all() and _may_matter(hypothesis.holds(prior), kept):
            raise _unsettled(f"have {words}")


def _uncrossed(hypothesis: Hypothesis, prior: Values, posterior: Values) -> Iterator[Array]:
    """Yield the posterior draws' distances from each boundary that only the prior draws cross."""
    for row in {row for region in hypothesis.regions for row in region.rows}:
        for side in (1, -1):
            distances = side * row.evaluate(posterior)
            if (distances > 0).all() and (side * row.evaluate(prior) < 0).any():
                yield distances


def _may_matter(hits: NDArray[np.bool_], kept: NDArray[np.bool_]) -> bool:
    """Return whether the share of hits differs among the kept draws, or too few are kept to tell."""
    count, share = int(kept.sum()), hits.mean()
    if count < _FEWEST_KEPT:
        return True
    error = math.sqrt(share * (1 - share) * (1 / count - 1 / kept.size))
    return bool(abs((hits & kept).sum() / count - share) > _MOST_SHIFT * error)


def _unsettled(finding: str) -> ModelError:
    return ModelError(
        f"All posterior draws {finding}, and the prior draws do not. The data may have done that, "
        "or a transform or a Potential, which PyMC's prior draws ignore. Pass the model, with these "
        "draws as idata=. If it has no transform= and no Potential in its prior, you may pass "
        "trust_prior_draws=True instead."
    )
