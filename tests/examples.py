"""Data and hypotheses that several tests share. All generated data are synthetic."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd

import bih_pymc as bih

GRIEF_SETS = {
    "1": "g1>g2 & g3>g4 & g5>g6 & g7>g8",
    "2": "g5>g1 & g6>g2 & g7>g3 & g8>g4",
    "3": "g3>g1 & g4>g2 & g7>g5 & g8>g6",
    "4": "g7>g5 & g8>g6 & g7>g3 & g8>g4",
    "5": "g1>g3 & g2>g4 & g1>g5 & g2>g6",
}
GRIEF = [" & ".join(GRIEF_SETS[k] for k in sets) for sets in ("1", "12", "123", "14", "145")]
REACTIVITY = [
    f"g7 - g8 {a} g4 - g5 {a} g1 - g2 & g9 - g8 {b} g6 - g5 {b} g3 - g2"
    for a, b in ("<<", "<>", ">>")
]
BLOOD_PRESSURE = [
    re.sub(r"\d+", r"mu[\g<0>]", text)
    for text in (
        "(1, 4) > (2, 3, 5, 6) & (8, 11) > (7, 9, 10, 12)",
        "(2, 5) > (1, 3, 4, 6) & (7, 10) > (8, 9, 11, 12)",
        "(1, 5) > (2, 3, 4, 6) & (7, 11) > (8, 9, 10, 12)",
        "(2, 4) > (1, 3, 5, 6) & (8, 10) > (7, 9, 11, 12)",
    )
]
PATIENTS = [0, 1, 2, 2, 2, 2, 3, 3, 3, 3, 3, 3, 3, 4, 4, 4, 4, 6, 7]
AMNESIACS = [1, 1, 2, 3, 3, 4, 4, 4, 4, 4, 4, 4, 5, 5, 5, 5, 5, 5, 5, 6, 6, 6, 6, 8, 9]


def reference(name):
    path = Path(__file__).parent / "reference" / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8"))["cases"]


def hard_order(case):
    loading = np.array(case.get("loading", np.zeros(len(case["mean"]))))
    cov = case["variance"] * np.eye(len(loading)) + np.outer(loading, loading)
    return bih.from_estimates({f"g{k + 1:02}": x for k, x in enumerate(case["mean"])}, cov, 100)


def scores(seed=1, sizes=(9, 14, 11)):
    rng = np.random.default_rng(seed)
    codes = np.repeat(np.arange(len(sizes)), sizes)
    x, z = rng.normal(5, 2, len(codes)), rng.normal(-1, 0.5, len(codes))
    return pd.DataFrame(
        {
            "y": 10 + 0.5 * codes + 0.2 * x + 0.4 * z + rng.normal(size=len(codes)),
            "g": np.array(list("abcdefgh"))[codes],
            "h": np.array(["u", "v"])[np.arange(len(codes)) % 2],
            "x": x,
            "z": z,
        }
    )


def groups(means, sd=1.0, n=20):
    index = [f"g{k}" for k in range(len(means))]
    return bih.anova_from_stats(pd.DataFrame({"mean": means, "sd": sd, "n": n}, index=index))


def standard(**means):
    """Independent estimates with a standard error of 1."""
    return bih.from_estimates(means, np.eye(len(means)), 50)
