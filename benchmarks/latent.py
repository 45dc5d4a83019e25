"""Hypotheses on many effects: on each person of a mixed model, and within latent Gaussian models."""

import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import bih_pymc as bih
from benchmarks.hard import timed, warm_fit
from benchmarks.timing import duration, heading, line

EVERYONE = "coef[:, x] > 0"
GRID = np.linspace(0, 1, 100)


def run() -> None:
    """Print all tables."""
    heading(
        "Everyone, from a builder",
        "People",
        "SD of the effects",
        "Building",
        "`evaluate`",
        "Error",
        "Peak memory",
    )
    everyone(20, 25)  # This loads the kernels.
    for people in (100, 2_000):
        for sd in (5, 25, 60):
            line(f"{people:,}", sd, *everyone(people, sd))
    heading("Models by hand", "Model", "Hypothesis", "`pm.sample`", "`evaluate`", "Fits", "Error")
    for people, mean, sd in ((120, 0.5, 0.4), (120, 0.3, 0.6), (1_000, 0.8, 0.38)):
        build = partial(hierarchy, people, mean, sd)
        fit, idata = warm_fit(build())
        line(
            f"{people:,} people, mean {mean}",
            "`theta > 0`",
            *_cells(fit, build(), "theta > 0", idata, None),
        )
    latent("HSGP of 20 bases", hsgp, "f[60] - f[20]")
    latent("Latent GP of 20 points", latent_gp, "f[12] - f[4]")
    latent("Random walk of 100 steps", random_walk, "f[60] - f[20]")
    latent("Horseshoe on 20 slopes", horseshoe, "f[0] - f[1]")
    latent("Crossed Poisson, 60 x 12", crossed_counts, "f[0] - f[1]")


def everyone(people: int, sd: float) -> list[str]:
    """Time synthetic reaction times of 100 trials a person, with a mean effect of 60 ms and noise of 150."""
    rng, (person, x) = np.random.default_rng(1), np.indices((people, 2, 50))[:2].reshape(2, -1)
    means = rng.normal(700, 80, people)[person] + rng.normal(60, sd, people)[person] * x
    build = partial(
        bih.multilevel,
        "rt ~ x + (x | id)",
        pd.DataFrame({"id": person, "x": x, "rt": rng.normal(means, 150)}),
    )
    building, model = timed(build)
    taken, result = timed(partial(bih.evaluate, model, EVERYONE, random_seed=1))
    tracemalloc.start()
    bih.evaluate(build(), EVERYONE, random_seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [
        duration(building),
        duration(taken),
        f"{result.table.mcse_u['H1']:.3f}",
        f"{peak / 1e6:.0f} MB",
    ]


def _cells(
    fit: float, model: pm.Model, text: str, idata: object, precision: float | None
) -> list[str]:
    taken, result = timed(
        partial(bih.evaluate, model, text, idata=idata, precision=precision, random_seed=1)
    )
    return [
        duration(fit),
        duration(taken),
        f"{taken / fit:.2f}",
        f"{result.table.mcse_u['H1']:.3f}",
    ]


def latent(name: str, build: Callable[[], pm.Model], contrast: str) -> None:
    """Print a row for an equality 2 SDs from the mean of a contrast of `f`, and one for a tail at 6."""
    fit, _ = warm_fit(build())
    # A plain fit of some of these models diverges too often to be accepted.
    idata = pm.sample(chains=4, target_accept=0.97, model=build(), quiet=True, random_seed=1)
    first, second = (int(part.strip("f[] ")) for part in contrast.split("-"))
    f = idata.posterior["f"].to_numpy()
    draws = f[..., first] - f[..., second]
    for relation, z in (("=", 2), (">", 6)):
        text = f"{contrast} {relation} {draws.mean() + z * draws.std():.4f}"
        line(name, f"`{relation}` at {z} SDs", *_cells(fit, build(), text, idata, 0.05))


def hierarchy(people: int, mean: float, sd: float) -> pm.Model:
    """Return a non-centred normal hierarchy of one synthetic estimate a person."""
    with pm.Model() as model:
        theta = pm.Deterministic(
            "theta", pm.Normal("mu") + pm.HalfNormal("tau") * pm.Normal("z", shape=people)
        )
        pm.Normal("y", theta, 0.3, observed=np.random.default_rng(1).normal(mean, sd, people))
    return model


def _observe_curve(f: pt.TensorVariable, x: np.ndarray) -> None:
    """Add synthetic noisy readings of a sine wave."""
    pm.Normal(
        "y",
        f,
        pm.LogNormal("sigma", -1, 0.3),
        observed=np.random.default_rng(1).normal(np.sin(5 * x), 0.3),
    )


def _kernel() -> pm.gp.cov.Covariance:
    return pm.HalfNormal("amplitude", 2) ** 2 * pm.gp.cov.Matern52(
        1, pm.InverseGamma("length", 5, 2)
    )


def hsgp() -> pm.Model:
    with pm.Model() as model:
        _observe_curve(pm.gp.HSGP(m=[20], c=2, cov_func=_kernel()).prior("f", GRID[:, None]), GRID)
    return model


def latent_gp() -> pm.Model:
    with pm.Model() as model:
        _observe_curve(pm.gp.Latent(cov_func=_kernel()).prior("f", GRID[::5, None]), GRID[::5])
    return model


def random_walk() -> pm.Model:
    with pm.Model() as model:
        steps = pm.HalfNormal("step", 0.5) * pm.Normal("z", shape=len(GRID))
        _observe_curve(pm.Deterministic("f", pm.Normal("start") + steps.cumsum()), GRID)
    return model


def horseshoe() -> pm.Model:
    rng = np.random.default_rng(1)  # The data are synthetic.
    x = rng.normal(size=(100, 20))
    with pm.Model() as model:
        scales = pm.HalfNormal("overall", 0.3) * pm.HalfStudentT("own", 3, shape=20)
        f = pm.Deterministic("f", scales * pm.Normal("z", shape=20))
        pm.Normal(
            "y", x @ f, pm.HalfNormal("sigma"), observed=rng.normal(x[:, :3] @ [1, 0.6, -0.5])
        )
    return model


def crossed_counts() -> pm.Model:
    rng = np.random.default_rng(1)  # The counts are synthetic.
    y = rng.poisson(np.exp(1 + rng.normal(0, 0.5, (60, 1)) + rng.normal(0, 0.4, 12)))
    with pm.Model() as model:
        people = pm.Normal(
            "people", pm.Normal("level", 0, 2), pm.HalfNormal("sd_people"), shape=(60, 1)
        )
        f = pm.Deterministic("f", pm.HalfNormal("sd_items") * pm.Normal("z", shape=12))
        pm.Poisson("y", pt.exp(people + f), observed=y)
    return model
