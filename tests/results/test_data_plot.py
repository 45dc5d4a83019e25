"""The plot of the data shows ratings at their own values, and studies by their weights. Synthetic data."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bih_pymc as bih


def drawn(model, text):
    figure = bih.evaluate(model, text, random_seed=1).plot("data").viz["figure"].item()
    plt.close(figure)
    return figure.axes[0]


@pytest.mark.parametrize(
    ("labels", "values"),
    [
        ([1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6]),
        ([-2, -1, 0, 2], [-2, -1, 0, 2]),
        (["low", "mid", "high"], [1, 2, 3]),
    ],
)
def test_ratings_stand_at_their_own_values(labels, values):
    codes = np.random.default_rng(1).integers(len(labels), size=80)
    rating = pd.Categorical.from_codes(codes, labels, ordered=True)
    data = pd.DataFrame({"rating": rating, "g": ["a", "b"] * 40})
    axis = drawn(bih.anova("rating ~ g", data, family="cumulative"), "a < b")
    scores = np.array(values)[codes[::2]]
    assert axis.lines[0].get_xdata().tolist() == sorted(scores)
    assert axis.collections[0].get_segments()[0][0, 0] == pytest.approx(scores.mean())
    assert [tick.get_text() for tick in axis.get_xticklabels()] == list(map(str, labels))


def test_studies_have_their_intervals_and_a_weighted_mean():
    d, se = np.array([0.1, 0.15, 0.5, 0.9, 1.2]), np.array([0.05, 0.08, 0.3, 0.5, 0.6])
    axis = drawn(bih.meta_analysis(pd.DataFrame({"d": d, "se": se}), "d", "se"), "mu > 0")
    bars, _, mean = axis.collections
    ends = np.array(bars.get_segments())[:, :, 0]
    assert ends == pytest.approx(np.column_stack([d - 1.96 * se, d + 1.96 * se]), abs=1e-4)
    assert mean.get_segments()[0][0, 0] == pytest.approx((d / se**2).sum() / (se**-2).sum())
