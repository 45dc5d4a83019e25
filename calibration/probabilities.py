"""Hypotheses that get a posterior probability p are true a share p of the time."""

from functools import partial

import numpy as np

import bih_pymc as bih
from calibration import relations
from calibration.check import Check, Verdict
from calibration.worlds import FAMILIES, WORLDS, Rng, Theory, World

BINS = np.array([0, 0.05, 0.2, 0.4, 0.6, 1])


def study(world: World, rng: Rng) -> np.ndarray:
    """Pick a hypothesis or Hu at random and simulate from it; return the truth and the verdict."""
    theories = [*world.theories, Theory("")]
    true = rng.integers(len(theories))
    observed = world.observe(world.truth(theories[true], rng), rng)
    model, idata = observed if isinstance(observed, tuple) else (observed, None)
    texts = [theory.text for theory in world.theories]
    table = bih.evaluate(model, texts, idata=idata, random_seed=rng, **world.options).table
    return np.array([np.arange(len(theories)) == true, table.pmp_u.dropna()])


def judge(studies: np.ndarray) -> Verdict:
    """Judge each hypothesis and each band of probabilities, also with one complexity doubled."""
    true, p = studies[:, 0], studies[:, 1]
    faulty = p / np.where(np.arange(p.shape[1]) == 0, 2, 1)
    figures = [f"{p[m].mean():.2f} / {true[m].mean():.2f}" if m.any() else "" for m in _bands(p)]
    return Verdict(_worst(true, p), _worst(true, faulty / faulty.sum(axis=1)[:, None]), (*figures,))


def _bands(p: np.ndarray) -> list[np.ndarray]:
    return [np.digitize(p, BINS[1:-1]) == k for k in range(len(BINS) - 1)]


def _worst(true: np.ndarray, p: np.ndarray) -> float:
    scores = []
    for chosen in (*np.eye(p.shape[1], dtype=bool), *_bands(p)):
        expected = (p * chosen).sum(axis=1)
        # The added one keeps a band with next to no expected hits from looking normal.
        variance = (expected * (1 - expected)).sum() + 1
        scores.append(abs((true * chosen).sum() - expected.sum()) / variance**0.5)
    return max(scores)


COUNTS = {
    "anova": (4000, 250),
    "anova, unequal variances": (1200, 60),
    "repeated_measures": (1200, 60),
    "multilevel": (1200, 30),
    **dict.fromkeys((*FAMILIES, "categorical", "cox", "meta_analysis"), (1000, 20)),
    "crossed effects": (400, 12),
    "dropout": (600, 25),
    "correlations": (600, 15),
    **dict.fromkeys(("several outcomes", "path_model"), (500, 25)),
    "independence": (2000, 100),
    "latent_class": (1000, 40),
    "your own model": (1500, 20),
}
CHECKS = [
    Check(name, partial(study, world), judge, *COUNTS.get(name, (2000, 100)))
    for name, world in (WORLDS | relations.WORLDS).items()
]
