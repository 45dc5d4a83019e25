"""Whatever the Bayes factors are, the verdict can be written, and it names what `supported` does."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from bih_pymc.probability.estimate import Bound, Estimate
from bih_pymc.probability.evidence import UNCONSTRAINED_EVIDENCE
from bih_pymc.results.decision import supported
from bih_pymc.results.findings import Findings, Row
from bih_pymc.results.scrutiny import Scrutiny
from bih_pymc.results.verdict import verdict

NAMES = ["H1", "H2", "H3"]
LOGS = st.sampled_from([-9.0, -0.5, 0.0, 1e-12, 0.05, 0.7, 1.5, 2.0, 9.0])
FACTORS = st.builds(Estimate, LOGS, st.sampled_from([0.0, 0.6])) | st.builds(
    Estimate, LOGS, st.just(math.inf), bound=st.sampled_from([Bound.BELOW, Bound.ABOVE])
)


@st.composite
def findings(draw):
    names, rows = NAMES[: draw(st.integers(1, 3))], {}
    for name in names:
        scrutiny = Scrutiny(
            tuple(other for other in names if other > name and draw(st.booleans())),
            draw(st.sampled_from([0.0, 0.3, 1.0])),
            draw(st.sampled_from([1.0, 1.0, 0.3])),
            p_value=draw(st.sampled_from([1.0, 1.0, 0.0])),
        )
        factors = draw(FACTORS), draw(FACTORS | st.none())
        rows[name] = Row("", UNCONSTRAINED_EVIDENCE, *factors, scrutiny=scrutiny)
    return Findings(rows)


@settings(max_examples=200)
@given(findings())
def test_the_verdict_claims_plain_support_only_for_the_supported_hypothesis(found):
    first = verdict(found).split(". ")[0].rstrip(".")
    named = [x for x in NAMES if first.removesuffix(" most") == f"The data support {x}"]
    assert named == ([supported(found)] if supported(found) else [])
    for name in named:
        scrutiny = found.rows[name].scrutiny
        assert (scrutiny.range_share, scrutiny.p_value) == (1, 1)
