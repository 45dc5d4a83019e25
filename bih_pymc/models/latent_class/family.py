"""Latent class models for binary items."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.continuous import UnitContinuous
from pytensor.tensor import TensorVariable

from bih_pymc.data.columns import Names
from bih_pymc.data.frames import Frame, as_pandas
from bih_pymc.errors import listed
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.models.base import Description, Moments, Observed, Solver, SummaryFamily
from bih_pymc.models.latent_class.any_labelling import AnyLabelling, EqualMixture, LabelSwitching
from bih_pymc.models.latent_class.evidence import class_evidence
from bih_pymc.models.latent_class.posterior import ClassPosterior
from bih_pymc.models.latent_class.prior import CLASS_RULES, ClassPrior, latent_classes
from bih_pymc.models.latent_class.rate_prior import RatePrior
from bih_pymc.models.latent_class.sampler import class_draws
from bih_pymc.models.latent_class.summary import PatternSummary, read_patterns
from bih_pymc.models.naming import add_axes
from bih_pymc.priors.dirichlet import Dirichlet
from bih_pymc.priors.prior import CHAIN_PRECISION, Prior, Update
from bih_pymc.priors.unresolved import UnresolvedDefault


def latent_class(
    data: Frame,
    classes: int,
    count: str | None = None,
    *,
    success: object = None,
    as_is: Names = None,
    prior: Prior | None = None,
) -> pm.Model:
    """Build a mixture of classes, within each of which binary items are independent.

    Classes have no labels of their own, so a hypothesis holds if some labelling satisfies it.

    Parameters
    ----------
    data : DataFrame
        One column for each item, with two labels such as 0 and 1, or no and yes. Answers may be
        missing.
    classes : int
        The number of classes, which are labelled 1, 2, and so on.
    count : str, optional
        A column with the number of people who gave each row's answers.
    success : label or list of labels, optional
        The answers that count as a success. They must be named unless they are numbers, of which it
        is the higher, or plain words such as yes, correct and pass.
    as_is : str or list of str, optional
        Columns that are meant as they are, although a value or a label in them looks like a slip.
    prior : optional
        By default ``priors.Dirichlet(1)``, which is uniform. The default is narrower for chances that
        a hypothesis ties by more than three contrasts.

    Returns
    -------
    pymc.Model
        With the success probabilities ``p[class, item]`` and the weights ``w[class]``.

    Examples
    --------
    >>> import pandas as pd
    >>> import bih_pymc as bih
    >>> data = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "n": [9, 2, 3, 11]})
    >>> model = bih.latent_class(data, classes=2, count="n")
    >>> round(float(bih.evaluate(model, "p[1, :] < p[2, :]", precision=1).table.complexity["H1"]), 3)
    0.5
    """
    patterns = read_patterns(as_pandas(data), classes, count, as_is, success)
    default = UnresolvedDefault(Dirichlet.reference)
    return LatentClass(default if prior is None else prior, patterns).model()


@dataclass(frozen=True)
class LatentClass(SummaryFamily[PatternSummary]):
    """Success probabilities by class, and the classes' weights."""

    priors = CLASS_RULES

    @property
    def solvers(self) -> list[Solver]:
        return [LatentClassSolver(self.data)]

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        design = f"{self.data.classes} latent classes of the items {listed(self.data.items)}"
        return Description(self.data.sample, design, self.data.notes)

    @property
    def observed(self) -> Observed:
        patterns, counts = self.data.patterns, self.data.counts
        answered, successes = counts @ (patterns >= 0), counts @ (patterns == 1).sum(axis=1)
        return Observed(moments=Moments(float(answered.sum()), successes, successes))

    @property
    def symmetry(self) -> LabelSwitching:
        return LabelSwitching(latent_classes(Dirichlet(), self.data).places)

    def build(self, prior: ClassPrior) -> pm.Model:
        patterns, counts = self.data.patterns, self.data.counts
        with pm.Model(model=None) as model:
            dims = add_axes(model, ["class", "item"], self.parameters.variables["p"].axes)
            p = _rates(latent_classes(prior, self.data).rate_prior, self.data.classes, dims)
            if self.data.classes > 1:
                w = pm.Dirichlet("w", np.full(self.data.classes, prior.alpha), dims=dims[0])
            else:
                w = pm.Deterministic("w", pt.ones(1), dims=dims[0])
            right, wrong = ((patterns == answer).astype(float) for answer in (1, 0))
            logs = right @ pt.log(p).T + wrong @ pt.log1p(-p).T
            missingness = np.unique(patterns < 0, axis=0, return_inverse=True)[1]
            chances = pt.logsumexp(logs + pt.log(w), axis=1)
            pm.CustomDist(
                "count",
                chances,
                logp=_logp,
                random=partial(_redrawn, missingness, counts),
                signature="(n)->(n)",
                dtype="int64",
                observed=counts,
            )
        return model


@dataclass(frozen=True)
class LatentClassSolver(Solver):
    """Gibbs sampling over people's classes, under a prior whose masses are mostly exact."""

    data: PatternSummary
    name = "latent class chains"

    def condition(self, prior: ClassPrior) -> Update:
        model = latent_classes(prior, self.data)
        parts = model.rate_prior.with_weights(np.full(model.classes, float(prior.alpha)))
        shuffled = EqualMixture(parts) if len(parts) > 1 else parts[0]
        before = AnyLabelling(shuffled, model.places, unshuffled=parts[0])
        after = AnyLabelling(ClassPosterior(model), model.places)
        evidence = partial(class_evidence, model)
        return Update(before, after, evidence, CHAIN_PRECISION, refinement=0.5)

    def draws(
        self, prior: ClassPrior, hypothesis: Hypothesis, sampler: Sampler
    ) -> dict[str, Array]:
        if hypothesis.has_equality:
            # A prior that is centred on a tie would let the data inform the common chance twice.
            # That cancels from a Bayes factor, but not from an interval.
            prior = Dirichlet(prior.alpha)
        draws = class_draws(latent_classes(prior, self.data), hypothesis, sampler)
        return self.data.parameters.split(draws)

    def log_likelihood(self, prior: Prior, chains: Chains) -> list[Array]:
        """Return nothing, since a pattern is no single person to leave out."""
        return []


def _rates(prior: RatePrior, classes: int, dims: Sequence[str]) -> TensorVariable:
    """Add the success probabilities to the PyMC model."""
    shapes = prior.shapes.reshape(len(prior.shapes), 2, classes, -1)
    if len(shapes) == 1:
        return pm.Beta("p", shapes[0, 1], shapes[0, 0], dims=dims)

    def logp(value: TensorVariable, *_: TensorVariable) -> TensorVariable:
        logs = pt.concatenate([pt.log1p(-value).ravel(), pt.log(value).ravel()])
        parts = pt.dot(shapes.reshape(len(shapes), -1) - 1, logs) - prior.log_normalisers
        # PyMC adds up one value for each rate.
        each = pt.logsumexp(parts) / shapes[0, 0].size
        return pt.switch((value > 0) & (value < 1), each, -np.inf)

    def dist(size: TensorVariable) -> TensorVariable:
        chosen = pt.as_tensor(shapes)[pm.DiscreteUniform.dist(0, len(shapes) - 1)]
        return pm.Beta.dist(chosen[1], chosen[0], size=size)

    variable = pm.CustomDist.dist(
        dist=dist,
        logp=logp,
        support_point=lambda *_: pt.as_tensor(shapes[0, 1] / shapes[0].sum(axis=0)),
        shape=shapes.shape[2:],
        class_name="BetasInAnyOrder",
    )
    # This is how PyMC gives a distribution its default transform, from which its support is read.
    UnitContinuous.register(type(variable.owner.op))
    return pm.modelcontext(None).register_rv(variable, "p", dims=dims)


def _logp(counts: TensorVariable, log_chances: TensorVariable) -> TensorVariable:
    return (counts * log_chances).sum(axis=-1)


def _redrawn(
    missingness: NDArray[np.intp],
    counts: NDArray[np.int64],
    log_chances: Array,
    rng: np.random.Generator,
    size: Sequence[int] | None = None,
) -> NDArray[np.int64]:
    """Draw how many would give each observed pattern, among those who left the same items out."""
    chances = np.exp(np.broadcast_to(log_chances, (*(size or log_chances.shape[:-1]), len(counts))))
    drawn = np.empty(chances.shape, dtype=np.int64)
    for alike in missingness == np.unique(missingness)[:, None]:
        # The last cell takes what is left: all patterns that nobody gave.
        padded = np.concatenate([chances[..., alike] * (1 - 1e-12), 0 * chances[..., :1]], axis=-1)
        drawn[..., alike] = rng.multinomial(counts[alike].sum(), padded)[..., :-1]
    return drawn
