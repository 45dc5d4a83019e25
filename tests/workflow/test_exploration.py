import pytest

import bih_pymc as bih
from tests.studies import rows
from tests.user_models import normal_means


def alone(model, name, **options):
    return (
        bih.evaluate(model, f"{name} = 0; {name} < 0; {name} > 0", **options).table.pmp[:3].tolist()
    )


def test_each_row_is_what_evaluate_gives_for_it_alone(scores):
    model = bih.regression("y ~ g + x", scores)
    table = bih.exploratory(model).table
    assert list(table.index) == ["beta[Intercept]", "beta[g[b]]", "beta[g[c]]", "beta[x]"]
    for name, row in table.iterrows():
        assert row.iloc[:3].tolist() == pytest.approx(alone(model, name))


def test_slices_and_expressions_can_be_named(scores):
    model = bih.anova("y ~ g", scores)
    table = bih.exploratory(model, ["mu - 10", "gap", "mu"], define={"gap": "b - a"}).table
    assert len(table) == 7
    assert table.iloc[1, :3].tolist() == pytest.approx(alone(model, "b - 10"))
    assert table.loc["gap"].iloc[:3].tolist() == pytest.approx(alone(model, "b - a"))


def test_it_finds_the_correlations_the_paths_and_a_users_parameters():
    assert len(bih.exploratory(bih.correlations(rows(), ["x", "y", "z"]), random_seed=1).table) == 3
    assert (
        bih.exploratory(bih.path_model(["x ~ z", "y ~ x"], rows()), random_seed=1)
        .table.notna()
        .all(axis=None)
    )
    model, idata = normal_means([0.1, 3.0])
    result = bih.exploratory(model, idata=idata, random_seed=1)
    assert result.table.pmp_zero["mu[a]"] > result.table.pmp_zero["mu[b]"]
    assert "P(= 0)" in repr(result)
