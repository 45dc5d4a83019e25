import re
from itertools import pairwise

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import bih_pymc as bih
from tests import examples
from tests.checks import assert_share
from tests.examples import standard
from tests.user_models import normal_means

KINDS = ["evidence", "fit", "estimates", "region", "diagram"]


def figure(collection):
    drawn = collection.viz["figure"].item()
    drawn.draw_without_rendering()
    return drawn


def texts(drawn):
    return [text.get_text() for text in drawn.findobj(Text)]


def test_the_evidence_plot_holds_the_table():
    result = bih.evaluate(standard(a=60.0, b=0.0), "a > 0; a = 0; b = 0")
    left, right = figure(result.plot()).axes
    names = ["H1", "H2", "H3", "Hu"]
    assert left.containers[0][0].get_xdata().tolist() == result.table.log_bf_u[names].tolist()
    assert [bar.get_width() for bar in right.patches] == result.table.pmp_u[names].tolist()
    assert "against Hu" in left.get_xlabel()
    for place, tick in zip(left.get_xticks(), left.get_xticklabels(), strict=True):
        digits, _, power = tick.get_text().partition("e")
        assert np.log(float(digits)) + int(power or 0) * np.log(10) == pytest.approx(place)


def test_the_fit_plot_holds_the_masses(amnesia):
    result = bih.evaluate(amnesia, "pat > amn > sim")
    (point,) = figure(result.plot("fit")).axes[0].containers[0][0].get_xydata()
    assert point.tolist() == result.table.loc["H1", ["log_complexity", "log_fit"]].tolist()


def test_the_estimates_are_those_of_a_half_normal():
    axis = figure(bih.evaluate(standard(a=0.0), "a > 0", random_seed=1).plot("estimates")).axes[0]
    free, constrained = (bars[0].get_xdata()[0] for bars in axis.containers)
    assert (free, constrained) == pytest.approx((0, 0.6745), abs=4 * 0.02)


@pytest.mark.parametrize(
    "text", ["a > b", "0.5 < a < 2", "b < a > c", "a > b + 1 or c > b", "a ~ b"]
)
def test_the_shares_in_the_region_are_the_complexity_and_the_fit(text):
    result = bih.evaluate(standard(a=1.0, b=0.0, c=0.5), text, delta=1, random_seed=1)
    for axis, mass in zip(figure(result.plot("region")).axes, ("complexity", "fit"), strict=True):
        hits = int(re.search(r": ([\d,]+) of 4,000", axis.get_title())[1].replace(",", ""))
        assert mass in axis.get_title()
        assert_share(np.arange(4000) < hits, result.table[mass]["H1"])


def test_the_region_shows_the_chosen_constraints(amnesia):
    result = bih.evaluate(amnesia, "con > amn > pat > sim")
    axis = figure(result.plot("region", constraints=["con > amn", "pat > sim"])).axes[0]
    assert (axis.get_xlabel(), axis.get_ylabel()) == ("con - amn", "pat - sim")
    assert "complexity" not in axis.get_title()


def test_the_diagram_orders_its_nodes_and_marks_what_is_strained(amnesia):
    axis = figure(bih.evaluate(amnesia, "con > pat > amn & sim < pat").plot("diagram")).axes[0]
    heights = {text.get_text(): text.get_position()[1] for text in axis.texts}
    assert heights["con"] > heights["pat"] > heights["amn"] == heights["sim"]
    assert [line.is_dashed() for line in axis.lines] == [False, True, False]


@pytest.mark.parametrize("kind", KINDS)
def test_labels_stay_text(kind):
    stats = pd.DataFrame({"mean": [1, 2], "sd": 1, "n": 9}, index=["$\\x$", "_<a&b|"])
    result = bih.evaluate(bih.anova_from_stats(stats), {"_$\\y$": "`$\\x$` < `_<a&b|`"})
    assert any("_\\$\\y\\$" in text for text in texts(figure(result.plot(kind))))


def other_models():
    model, idata = normal_means([0.1, 0.2])
    yield model, "a < b", {"idata": idata}
    yield bih.multilevel("y ~ x + (1 | site)", examples.clustered()), "x < 0", {}
    table = bih.contingency_table(examples.satisfaction(), ["satisfaction", "service"], "count")
    yield table, "P(satisfied | team) > P(satisfied | manager)", {}
    classes = bih.latent_class(examples.answers([[0.2] * 3, [0.8] * 3], [1, 1], 40), 2)
    yield classes, "p[1, :] < p[2, :]", {"method": "count", "precision": 1}


@pytest.mark.slow
def test_each_kind_of_model_has_each_picture():
    for model, text, options in other_models():
        result = bih.evaluate(model, text, random_seed=1, **options)
        for kind in KINDS:
            assert any("H1" in text for text in texts(figure(result.plot(kind))))
            plt.close()


def test_plots_follow_arviz_s_styles_and_draw_into_given_axes(amnesia):
    result = bih.evaluate(amnesia, "con > amn")
    with plt.rc_context():
        az.style.use("arviz-darkgrid")
        assert figure(result.plot("fit")).axes[0].get_facecolor() != (1, 1, 1, 1)
    given, axes = plt.subplots(1, 3)
    assert isinstance(result.plot(ax=axes[:2]), az.PlotCollection)
    assert figure(result.plot("diagram", ax=axes[2])) is given


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["bars"], {}, "kind must be one of"),
        (["diagram", "H3"], {}, "no hypothesis 'H3'"),
        (["region"], {"constraints": "con > amm"}, "Did you mean 'con > amn'"),
        (["region"], {"constraints": ["con > amn", "amn > pat", "pat > sim"]}, "one or two"),
    ],
)
def test_a_plot_that_cannot_be_made_is_refused(amnesia, arguments, options, message):
    with pytest.raises((bih.ModelError, bih.HypothesisError), match=message):
        bih.evaluate(amnesia, "con > amn > pat > sim").plot(*arguments, **options)


def test_an_equality_that_fares_well_is_drawn_as_its_line(amnesia):
    axis = figure(bih.evaluate(amnesia, "con > amn > pat & sim = 2").plot("region")).axes[1]
    assert axis.get_xlabel() == "sim"
    (line,) = axis.lines
    assert list(line.get_xdata()) == [2, 2]
    assert line.get_ydata()[0] == 0


def test_an_equality_between_the_two_contrasts_is_an_oblique_line():
    result = bih.evaluate(standard(a=1.0, b=0.5, c=0.0), "a + 1 > 0 & b > c & a = 2*(b - c) + 3")
    axis = figure(result.plot("region", constraints=["a + 1 > 0", "b > c"])).axes[0]
    (line,) = axis.lines
    # With x = a + 1 and y = b - c, it says y = x / 2 - 2.
    assert (*line.get_xy1(), line.get_slope()) == pytest.approx((0, -2, 0.5))
    assert "a = 2*(b - c) + 3" in texts(axis.get_legend())


@pytest.mark.parametrize("count", [50, 250])
def test_the_data_plot_draws_many_groups_with_labels_that_do_not_overlap(count):
    groups = np.repeat([f"g{k:03}" for k in range(count)], 4)
    data = pd.DataFrame({"g": groups, "y": np.random.default_rng(1).normal(size=len(groups))})
    result = bih.evaluate(bih.anova("y ~ g", data, equal_var=True), "g000 < g001", random_seed=1)
    left, _ = figure(result.plot("data")).axes
    assert len(left.lines) == count
    for place, tick in zip(left.get_yticks(), left.get_yticklabels(), strict=True):
        assert tick.get_text() == f"mu[g{place:03}], n = 4"
        assert list(left.lines[place].get_xdata()) == sorted(data.y[data.g == f"g{place:03}"])
    boxes = [tick.get_window_extent() for tick in left.get_yticklabels()]
    assert not any(one.overlaps(other) for one, other in pairwise(boxes))


def test_the_thresholds_of_a_monitored_study_are_named(scores):
    watched = bih.sequential(
        lambda rows: bih.anova("y ~ h", rows), scores, "u > v", looks=2, threshold=30
    )
    (axis,) = figure(watched.plot()).axes
    named = {text.get_text(): text.get_position()[1] for text in axis.texts if text.get_text()}
    assert named == pytest.approx({"30": np.log(30), "1/30": -np.log(30)})
