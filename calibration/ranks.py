"""The true value is as likely to fall at one rank among a sampler's draws as at any other."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import nutpie
import pymc as pm

import bih_pymc as bih
from calibration import worlds
from calibration.check import Check, Verdict
from calibration.worlds import WORLDS, Rng, Theory, World

KEPT, THIN = 19, 10
LAWS = {"normal": (pm.Normal, (0, 1)), "gamma": (pm.Gamma, (2, 1)), "beta": (pm.Beta, (2, 2))}
"""Priors, by the name of NumPy's method. Their data are normal, Poisson and binomial."""


def _with_truth(truth: np.ndarray, chain: np.ndarray) -> np.ndarray:
    return np.vstack([truth, chain.reshape(len(chain), -1)[-KEPT * THIN :: THIN]])


def sampled(world: World, theory: Theory, rng: Rng) -> np.ndarray:
    """Return true parameters, and then draws of `sample` given data from them."""
    truth = world.truth(theory, rng)
    model = world.observe(truth, rng)
    posterior = bih.sample(
        model, theory.text, draws=KEPT * THIN, chains=1, random_seed=rng
    ).posterior
    parts = [posterior[name].to_numpy().reshape(KEPT * THIN, -1) for name in world.variables]
    return _with_truth(truth, np.hstack(parts))


def _model(law: str, prior: Callable[..., Any] | None = None) -> pm.Model:
    kind, settings = LAWS[law]
    with pm.Model() as model:
        x = prior(kind.dist(*settings)) if prior else kind("x", *settings, shape=3)
        data = pm.Data("data", np.zeros(3))
        if law == "beta":
            pm.Binomial("y", 4, x, observed=data)
        else:
            (pm.Normal if law == "normal" else pm.Poisson)("y", x, observed=data)
    return model


def _study(law: str, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """Return true values, which sorting puts under the order, and data from them."""
    truth = np.sort(getattr(rng, law)(*LAWS[law][1], 3))
    observe = {"normal": rng.normal, "gamma": rng.poisson, "beta": partial(rng.binomial, 4)}[law]
    return truth, observe(truth).astype(float)


@cache
def _step(kind: type, law: str) -> tuple[pm.Model, Any, dict[str, np.ndarray], Any]:
    model = _model(law)
    value = model.compile_fn(model.replace_rvs_by_values([model["x"]])[0], inputs=model.value_vars)
    return model, kind([model["x"]], "increasing(x)", model=model), model.initial_point(), value


def stepped(kind: type, law: str, rng: Rng) -> np.ndarray:
    """Return the same for a step method."""
    (model, step, point, value), (truth, data) = _step(kind, law), _study(law, rng)
    model.set_data("data", data)
    step.setup_chain(rng, 0, 0)
    chain = []
    for k in range(30 + KEPT * THIN):
        step.tune = k < 30
        point = step.step(point)[0]
        chain.append(value(point))
    return _with_truth(truth, np.array(chain))


@cache
def _compiled() -> Any:
    prior = partial(bih.Constrained, "x", hypothesis="increasing(x)", shape=3)
    return nutpie.compile_pymc_model(_model("gamma", prior))


def transformed(rng: Rng) -> np.ndarray:
    """Return the same for NUTS within `Constrained`."""
    truth, data = _study("gamma", rng)
    options = {"draws": KEPT * THIN, "chains": 1, "progress_bar": False}
    idata = nutpie.sample(
        _compiled().with_data(data=data), seed=int(rng.integers(2**31)), **options
    )
    return _with_truth(truth, idata.posterior["x"].to_numpy()[0])


def judge(studies: np.ndarray) -> Verdict:
    """Judge the mean and the spread of each parameter's ranks, also with draws half as spread."""
    truth, draws = studies[:, :1], studies[:, 1:]
    return Verdict(_worst(truth, draws), _worst(truth, (draws + draws.mean(axis=1)[:, None]) / 2))


def _worst(truth: np.ndarray, draws: np.ndarray) -> float:
    ranks, every = (draws < truth).sum(axis=1) - KEPT / 2, np.arange(KEPT + 1) - KEPT / 2
    scores = [((ranks**k).mean(axis=0) - (every**k).mean()) / (every**k).std() for k in (1, 2)]
    return float(np.abs(scores).max() * len(ranks) ** 0.5)


def _of(name: str, world: World, theory: Theory | None, full: int, quick: int) -> Check:
    return Check(name, partial(sampled, world, theory or world.theories[0]), judge, full, quick)


CHECKS = [
    _of("anova, with a tie", WORLDS["anova"], worlds.TIE, 1000, 150),
    _of("anova, unequal variances", WORLDS["anova, unequal variances"], worlds.TIE, 1000, 60),
    _of("anova, hierarchical prior", worlds.POPULATION, None, 1000, 60),
    _of("regression, contrasts", WORLDS["regression"], worlds.CONTRASTS, 1000, 80),
    _of("repeated_measures", WORLDS["repeated_measures"], None, 1000, 60),
    _of("multilevel", WORLDS["multilevel"], None, 1000, 40),
    *(
        _of(name, WORLDS[name], worlds.TIE, 500, 30)
        for name in ("bernoulli", "negativebinomial", "cox")
    ),
    _of("crossed effects", WORLDS["crossed effects"], None, 200, 10),
    _of("meta_analysis", WORLDS["meta_analysis"], None, 300, 12),
    _of("dropout", WORLDS["dropout"], None, 500, 30),
    _of("contingency_table, one sample", worlds.LONG_TABLE, None, 1000, 80),
    _of("contingency_table, binomials", worlds.LONG_BINOMIALS, None, 1000, 80),
    _of("latent_class", WORLDS["latent_class"], worlds.LABELLED, 1000, 60),
    _of("draws on a rare curve", worlds.RARE_CURVE, None, 300, 15),
    *(
        Check(kind.__name__, partial(stepped, kind, law), judge, 500, 60)
        for kind, law in [
            (bih.TruncatedNormalGibbs, "normal"),
            (bih.TruncatedGammaGibbs, "gamma"),
            (bih.TruncatedBetaGibbs, "beta"),
            (bih.TruncatedSlice, "gamma"),
        ]
    ),
    Check("Constrained, under NUTS", transformed, judge, 500, 60),
]
