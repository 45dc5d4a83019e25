"""Estimates of groups with several parameters each."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import bih_pymc as bih

ESTIMATES = {"a1": 0.1, "b1": 0.5, "a2": 0.3, "b2": 0.2}
COVS = [np.array([[0.02, 0.01], [0.01, 0.03]]), np.array([[0.2, -0.05], [-0.05, 0.1]])]


def factor(study, text):
    return bih.evaluate(study, text, prior=bih.priors.ApproximateFractional()).bayes_factor(
        "H1", "Hu"
    )


def test_each_group_gives_its_share_of_the_prior():
    study = bih.from_estimates(ESTIMATES, COVS, [200, 15])
    expected = norm.pdf(0.3, 0, (0.03 + 0.1) ** 0.5) / norm.pdf(
        0, 0, (2 * (200 * 0.03 + 15 * 0.1)) ** 0.5
    )
    assert factor(study, "b1 = b2") == pytest.approx(expected)


def test_shared_parameters_give_the_ancova():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": ["a"] * 40 + ["b"] * 9, "x": rng.normal(size=49)})
    data["x"] -= data.x.mean()
    data["y"] = data.x + rng.normal(size=49)
    design = np.column_stack([data.g == "a", data.g == "b", data.x])
    estimates, (squares,), *_ = np.linalg.lstsq(design, data.y)
    parts = (np.column_stack([np.ones(len(rows)), rows.x]) for _, rows in data.groupby("g"))
    covs = [squares / 46 * np.linalg.inv(part.T @ part) for part in parts]
    study = bih.from_estimates(dict(zip("abx", estimates, strict=True)), covs, [40, 9], shared=1)
    model = bih.anova("y ~ g + x", data, equal_var=True)
    assert factor(study, "a = b") == pytest.approx(factor(model, "a = b"))


def test_frames_are_matched_by_label_or_else_by_place():
    expected = factor(
        bih.from_estimates(ESTIMATES, np.array(COVS), {"old": 200, "young": 15}), "b1 = b2"
    )
    labelled = [pd.DataFrame(cov, *[[f"a{k}", f"b{k}"]] * 2) for k, cov in enumerate(COVS, start=1)]
    alike = [pd.DataFrame(cov, ["a", "b"], ["a", "b"]) for cov in COVS]
    for covs in ([frame.iloc[::-1, ::-1] for frame in labelled], alike):
        assert factor(bih.from_estimates(ESTIMATES, covs, [200, 15]), "b1 = b2") == pytest.approx(
            expected
        )
    with pytest.raises(bih.DataError, match="group by group"):
        bih.from_estimates(ESTIMATES, labelled[::-1], [200, 15])


@pytest.mark.parametrize(
    ("cov", "n", "shared", "match"),
    [
        (COVS, 215, 0, "a size for each of the 2 groups"),
        (COVS, [200, 15], 1, "do not make 4 estimates"),
        (COVS, [200, 15], -1, "shared must be"),
        ([COVS[0], np.ones((2, 2))], [200, 15], 0, r"cov\[1\] is not positive definite"),
        (np.eye(4), 215, 1, "a matrix for each group"),
        (np.eye(4), [200, 15], 0, "a matrix for each group"),
    ],
)
def test_what_does_not_fit_together_is_refused(cov, n, shared, match):
    with pytest.raises(bih.DataError, match=match):
        bih.from_estimates(ESTIMATES, cov, n, shared)
