import pickle

import numpy as np
import pandas as pd
import pytest

import bih_pymc as bih
from tests.checks import assert_agree, first
from tests.examples import groups, standard

RIVALS = "con > amn = pat > sim; con > {amn, pat} > sim; con > amn > {pat, sim}"


def test_the_table_follows_its_definitions(amnesia):
    table = bih.evaluate(amnesia, RIVALS).table
    assert list(table.index) == ["H1", "H2", "H3", "Hu", "Hc"]
    assert " ".join(table.columns) == (
        "fit complexity log_fit log_complexity bf_u log_bf_u mcse_u bf_c log_bf_c mcse_c "
        "pmp pmp_u pmp_c method"
    )
    assert table.bf_u.tolist() == pytest.approx((table.fit / table.complexity).tolist())
    solid = table.loc[["H2", "H3", "Hc"]]
    odds = solid.bf_u * (1 - solid.complexity) / (1 - solid.fit)
    assert solid.bf_c.tolist() == pytest.approx(odds.tolist())
    assert table.bf_c["H1"] == table.bf_u["H1"]
    assert table.complexity["Hc"] == pytest.approx(21 / 24)
    for column, left_out in {"pmp": ["Hu", "Hc"], "pmp_u": ["Hc"], "pmp_c": ["Hu"]}.items():
        factors = table.bf_u.drop(left_out)
        pd.testing.assert_series_equal(
            table[column].dropna(), factors / factors.sum(), check_names=False
        )


def test_the_matrix_holds_each_row_against_each_column(amnesia):
    result = bih.evaluate(amnesia, RIVALS)
    factors = result.table.bf_u.to_numpy()
    assert result.matrix.to_numpy() == pytest.approx(factors[:, None] / factors)
    assert result.bayes_factor("H2", "H1") == pytest.approx(11.913 / 1.5794, rel=1e-3)
    with pytest.raises(bih.HypothesisError, match="Did you mean 'H1'"):
        result.bayes_factor("h1", "Hu")


@pytest.mark.parametrize("weights", [[3, 1], {"H2": 0.25, "H1": 0.75}])
def test_weights_change_probabilities_but_not_bayes_factors(amnesia, weights):
    result = bih.evaluate(amnesia, "con > amn = pat > sim; con > amn > pat = sim", weights=weights)
    weighted = np.array([3 * 1.5794, 6.0418, 2])
    assert result.table.pmp_u[:3].tolist() == pytest.approx(weighted / weighted.sum(), rel=1e-4)
    assert result.bayes_factor("H1", "H2") == pytest.approx(1.5794 / 6.0418, rel=1e-4)


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], {"H1": 1}, {"H1": 1, "H2": 1, "H3": 1}])
def test_bad_weights_are_refused(amnesia, weights):
    with pytest.raises(bih.HypothesisError, match="weight"):
        bih.evaluate(amnesia, "con > amn; amn > pat", weights=weights)


def test_counting_draws_agrees_with_the_exact_routes(scores):
    model = bih.anova("y ~ g + x", scores)
    text = "a < b < c; a = b < c; a ~ c; b - a > c - b or x < 0.1"
    counted = bih.evaluate(model, text, delta=1, method="count", random_seed=1)
    assert_agree(counted, bih.evaluate(model, text, delta=1, random_seed=1))
    assert counted.table.method["H1"] == "counted draws"
    assert 0.001 < counted.table.mcse_u["H1"] <= 0.01


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("a = b & b = c & a = c", "a = b = c"),
        ("(a, b) = (c, d)", "a = b = c = d"),
        ("a > b > c & a > c", "a > b > c"),
        ("2*a = 2*b", "a = b"),
        ("a > b or a > b > c", "a > b"),
    ],
)
def test_equivalent_hypotheses_get_one_answer(text, same):
    model = standard(a=1.0, b=0.2, c=0.0, d=0.7)
    assert_agree(bih.evaluate(model, text), bih.evaluate(model, same))


def test_opposite_nonlinear_hypotheses_leave_only_what_is_undefined():
    model = bih.from_estimates({"a": 0.3, "b": 0.2}, np.eye(2), 50)
    assert "it is empty, as" in bih.evaluate(model, "a*b > 1; a*b < 1", random_seed=1).notes[-1]
    assert "Hc" in bih.evaluate(model, "log(a) > -1; log(a) < -1", random_seed=1).table.index


def test_an_empty_complement_is_left_out_with_a_note(amnesia):
    result = bih.evaluate(amnesia, "amn > pat; amn < pat")
    assert list(result.table.index) == ["H1", "H2", "Hu"]
    assert "left out" in result.notes[-1]


def test_one_seed_gives_one_answer():
    model, text = groups([0.0, 0.2, 0.5, 0.6]), "g1 - g0 > g3 - g2 > g2 - g1 > 0"
    one, again, other = (first(model, text, random_seed=seed).bf_u for seed in (1, 1, 2))
    assert one == again != other


def test_a_finer_precision_is_reached():
    row = first(standard(a=1.0, b=0.5, c=0.0), "a*b > c", precision=0.002)
    assert row.mcse_u <= 0.002


def test_a_result_survives_pickling():
    result = bih.evaluate(standard(a=1.0, b=0.0), "a > b")
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


@pytest.mark.parametrize("options", [{"method": "exact"}, {"precision": 0}, {"prior": "flat"}])
def test_bad_options_are_refused(amnesia, options):
    with pytest.raises(bih.ModelError, match=next(iter(options))):
        bih.evaluate(amnesia, "con > amn", **options)
