"""Each family's sampler against NUTS on the same model, and its cost at ten times the size."""

import time
from functools import partial

import arviz as az
import pandas as pd
import pymc as pm

import bih_pymc as bih
from benchmarks import plain
from benchmarks.timing import duration, heading, line, seconds
from tests import examples

RATES = "decreasing(p[:, satisfied])"
SLOPES = "sector[Catholic] > sector[Public] & sector[Catholic]:cses < sector[Public]:cses"


def cases(copies: int) -> dict[str, tuple[partial, str, list[str]]]:
    """Return each family's builder on its example, a hypothesis, and the variables of interest."""
    customers = examples.satisfaction()
    people = customers.loc[customers.index.repeat(customers["count"])]
    witnesses, lsat = bih.load_dataset("confidence_synthetic"), examples.r_data("psych", "lsat7")
    people, witnesses, pupils, lsat = (
        pd.concat([data] * copies) for data in (people, witnesses, examples.schools(), lsat)
    )
    # The copies are meant, to see how the time grows with the rows.
    return {
        "contingency": (
            partial(
                bih.contingency_table,
                people,
                ["service", "satisfaction"],
                given="service",
                as_is="service",
            ),
            RATES,
            ["p"],
        ),
        "repeated measures": (
            partial(bih.repeated_measures, witnesses, ["a", "b"], "condition", as_is="a"),
            examples.EYEWITNESS,
            ["mu", "Sigma"],
        ),
        "multilevel": (
            partial(bih.multilevel, examples.SCHOOLS, pupils, as_is="math"),
            SLOPES,
            ["beta", "sigma2", "V"],
        ),
        "latent class": (
            partial(bih.latent_class, lsat, 3, as_is=list(lsat)),
            examples.ORDERED_CLASSES,
            ["p", "w"],
        ),
    }


def least(idata: object, names: list[str]) -> float:
    """Return the least bulk effective sample size of some variables."""
    return min(float(sizes.min()) for sizes in az.ess(idata, var_names=names).data_vars.values())


def run() -> None:
    """Print both tables."""
    heading("Effective draws per second", "Family", "NUTS on `constrain`", "`sample`", "Ratio")
    for name, (build, text, names) in cases(1).items():
        model = build()
        constrained = bih.constrain(model, text)
        pm.sample(
            10, tune=10, chains=1, model=constrained, quiet=True, compute_convergence_checks=False
        )
        start, idata = time.perf_counter(), plain.fit(constrained)
        nuts = 1 / (time.perf_counter() - start) * least(idata, names)
        elapsed, idata = seconds(partial(bih.sample, model, text), 2)
        ours = least(idata, names) / elapsed
        line(
            name,
            f"{nuts:,.3g}" if nuts < 100 else f"{nuts:,.0f}",
            f"{ours:,.0f}",
            f"{ours / nuts:.0f}",
        )
    heading(
        "Ten times the rows", "Family", "Building", "At ten times", "`evaluate`", "At ten times"
    )
    for (name, small), large in zip(cases(1).items(), cases(10).values(), strict=True):
        built = [seconds(build, 1) for build, _, _ in (small, large)]
        weighed = [
            seconds(partial(bih.evaluate, model, small[1], random_seed=1), 1) for _, model in built
        ]
        line(name, *(duration(elapsed) for elapsed, _ in (*built, *weighed)))
