import numpy as np
import pytest
from scipy import special

import bih_pymc as bih
from tests.examples import standard

Z = np.array([1.2, 0.4, 2.5])  # Synthetic.


def test_the_joint_evidence_is_the_product_by_hand():
    studies = [bih.evaluate(standard(b=z), "b > 0; b = 0; b < 0") for z in Z]
    result = bih.synthesize(studies, weights=[1, 2, 1])
    each = np.array([2 * special.ndtr(Z), 50**0.5 * np.exp(-(Z**2) / 2), 2 * special.ndtr(-Z)])
    assert result.table.bf_u[:3].tolist() == pytest.approx(each.prod(axis=1))
    assert result.table.bf_c["H1"] == pytest.approx(np.prod(each[0] / each[2]))
    weighted = each.prod(axis=1) * [1, 2, 1]
    assert result.table.pmp[:3].tolist() == pytest.approx(weighted / weighted.sum())
    assert result.path.query("hypothesis == 'H2'").bf_u.tolist() == pytest.approx(each[1].cumprod())
    assert result.plot().viz["plot"].size == 2


def test_models_may_differ_and_errors_combine(amnesia):
    counted = {"method": "count", "random_seed": 1}
    one = bih.evaluate(amnesia, {"more": "amn > pat + 1", "none": "amn = pat"}, **counted)
    other = bih.evaluate(standard(b=1.0), {"none": "b = 0", "more": "b > 0"}, **counted)
    table = bih.synthesize({"<i>": one, "second": other}).table
    assert table.bf_u["more"] == pytest.approx(one.table.bf_u["more"] * other.table.bf_u["more"])
    assert table.mcse_u["more"] == np.hypot(one.table.mcse_u["more"], other.table.mcse_u["more"])
    assert "<i>" not in bih.synthesize({"<i>": one})._repr_html_()


def test_a_bound_stays_a_bound():
    rare = bih.evaluate(standard(b=-9.0), "b > 0", method="count", random_seed=1)
    result = bih.synthesize([rare, bih.evaluate(standard(b=1.0), "b > 0")])
    assert result.table.mcse_u["H1"] == np.inf
    assert "upper bound" in result.table.method["H1"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("b > 0", "matched by name"),
        ("b < 0; b > 0", "H1 of Study 1 is H2 of Study 2"),
        (None, "twice"),
    ],
)
def test_studies_that_do_not_match_are_refused(second, message):
    one = bih.evaluate(standard(b=1.0), "b > 0; b < 0")
    other = bih.evaluate(standard(b=2.0), second) if second else one
    with pytest.raises((bih.HypothesisError, bih.ModelError), match=message):
        bih.synthesize([one, other])


def test_opposed_studies_tell_against_a_hypothesis():
    joint = bih.synthesize([bih.evaluate(standard(b=b), "b > 0") for b in (3.0, -3.0)])
    assert joint.summary.startswith("The data do not support H1")


def test_unnamed_hypotheses_that_are_swapped_in_another_spelling_are_refused():
    studies = [
        bih.evaluate(standard(a=1.0, b=0.0), "a > b; a < b"),
        bih.evaluate(standard(b=0.0, a=1.0), "b > a; b < a"),
    ]
    with pytest.raises(bih.HypothesisError, match="H1 of Study 1 is H2 of Study 2"):
        bih.synthesize(studies)
