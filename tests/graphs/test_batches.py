"""The graph interpreter, which other tests take as their truth, agrees with PyTensor itself."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.pytensorf import join_nonshared_inputs
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import graph_replace
from pytensor.tensor.linalg import solve_triangular

from bih_pymc.graphs import batches, row_function
from bih_pymc.graphs.batches import Batched, RandomGraphError, constant_value
from bih_pymc.graphs.row_function import RowFunction
from tests.user_models import INTERPRETED

ROWS = 11
GROUPS = np.array([0, 1, 2, 2, 0])
SCORES = np.array([0.3, -1.2, 0.8, 2.0, 0.1])


def solved(x, right, **options):
    """Solve with a full matrix, of which only one triangle may be read."""
    return solve_triangular(pt.outer(x[:3], x[3:]) / 10 + 2 * np.eye(3), right, **options)


def doubled_square(x):
    inner = x.type()
    square = OpFromGraph([inner], [inner**2])
    return OpFromGraph([inner], [2 * square(inner)])(x)


GRAPHS = {
    "the input": lambda x: x,
    "a constant": lambda x: pt.as_tensor(SCORES),
    "a shape": lambda x: x[x.shape[0] // 2 :] * x.shape[0],
    "shared data": lambda x: x[:5] * pytensor.shared(SCORES),
    "arithmetic": lambda x: pt.add(x, 1.0, -x[0]) * pt.mul(x, x, 2.0) / pt.exp(x) - x[1],
    "integers": lambda x: (x > 0).astype("int64") * 3 - (x < 1) / 2,
    "single precision": lambda x: pt.exp(x.astype("float32")),
    "softplus": lambda x: pt.softplus(x * np.array([1, 1, 30, 30, 900, 900])),
    "log1mexp": lambda x: pt.log1mexp(-pt.abs(x) * np.array([1e-12, 1e-3, 1, 1, 30, 900])),
    "second": lambda x: pt.second(x[:, None], x[:2]),
    "identity": lambda x: pt.identity(x),
    "reductions": lambda x: x.reshape((2, 3)).max(axis=0).cumsum() + x.sum(),
    "slice": lambda x: x.reshape((2, 3))[1, ::-1],
    "index array": lambda x: x[GROUPS],
    "varying index": lambda x: x[x.argmax()],
    "split": lambda x: pt.split(x, [2, 4], n_splits=2)[1],
    "set a slice": lambda x: x[1:3].set(x[4:]),
    "set a scalar": lambda x: x.reshape((2, 3))[:, 1:].set(x[0]),
    "set a row in each row": lambda x: x.reshape((3, 2))[1:].set(x[:2]),
    "set a constant": lambda x: x[1:3].set(SCORES[:2]),
    "set in a constant": lambda x: pt.zeros(8)[1:7].set(x),
    "set at a varying index": lambda x: x[x.argmax()].set(0.0),
    "add at repeated indices": lambda x: x[GROUPS].inc(x[1:]),
    "add at pairs of indices": lambda x: x.reshape((2, 3))[GROUPS % 2, GROUPS].inc(x[1:]),
    "set at indices apart": lambda x: x.reshape((2, 1, 3))[[0, 1], :, [2, 0]].set(x[:2, None]),
    "set under a mask": lambda x: x[np.arange(6) % 2 == 0].set(x[:3]),
    "lower solve": lambda x: solved(x, x[:3], lower=True),
    "upper solve": lambda x: solved(x, x.reshape((3, 2)), lower=False),
    "unit solve": lambda x: solved(x, SCORES[:3], lower=True, unit_diagonal=True),
    "transposed solve": lambda x: solved(x, x[:3], lower=True, trans=1),
    "cholesky": lambda x: pt.linalg.cholesky(pt.outer(x, x) + np.eye(6)),
    "sort": lambda x: pt.sort(x),
    "nested inner graphs": doubled_square,
    "scan": lambda x: pytensor.scan(
        lambda new, old: new + old / 2, x, pt.zeros(()), return_updates=False
    ),
}


def hierarchy():
    effects = pm.Normal("effects", pm.Normal("mean"), pm.HalfCauchy("tau", 1), shape=3)
    pm.StudentT("y", nu=4, mu=effects[GROUPS], observed=SCORES)


def logistic_regression():
    line = pm.ZeroSumNormal("a", shape=3)[GROUPS] + pm.Normal("b") * pm.Data("x", SCORES)
    pm.Bernoulli("y", logit_p=line, observed=SCORES > 0.2)


def covariance():
    factor, *_ = pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    pm.MvNormal("y", np.zeros(2), chol=factor, observed=SCORES[:4].reshape(2, 2))


def mixture():
    means = pm.Normal("means", shape=2, transform=pm.distributions.transforms.ordered)
    pm.NormalMixture("y", pm.Dirichlet("weights", np.ones(2)), means, observed=SCORES)


def sometimes_invalid():
    pm.Normal("y", 0, pm.Normal("scale"), observed=SCORES)


def graph_of(model_function):
    """Return one vector of all value variables, and the log density and its gradient in it."""
    with pm.Model() as model:
        model_function()
    point = model.initial_point()
    (logp,), joined = join_nonshared_inputs(point, [model.logp()], model.value_vars)
    x = pt.tensor(shape=(sum(values.size for values in point.values()),))
    logp = graph_replace(logp, {joined: joined.type.filter_variable(x)})
    return x, [logp, pt.grad(logp, x)]


def truth(x, outputs):
    """Return some points, and what PyTensor computes at each of them."""
    points = np.random.default_rng(1).normal(size=(ROWS, *x.type.shape))
    function = pm.compile([x], outputs, on_unused_input="ignore", **INTERPRETED)
    with np.errstate(all="ignore"):
        return points, [np.array(output) for output in zip(*map(function, points), strict=True)]


def assert_same(outputs, expected):
    for output, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(output, wanted, rtol=1e-9, atol=1e-300, strict=True)


@pytest.fixture
def compiled(monkeypatch):
    """Make a `RowFunction` use PyTensor's function from its first call."""
    monkeypatch.setattr(row_function, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(row_function, "_COMPILING", 0)
    monkeypatch.setattr(pm, "compile", partial(pm.compile, **INTERPRETED))


@pytest.mark.parametrize("name", GRAPHS)
def test_an_operation_gives_what_pytensor_gives(name, monkeypatch):
    monkeypatch.setattr(batches, "_MOST_VALUES", 1)  # The rows then go in two unequal parts.
    x = pt.tensor(shape=(6,))
    outputs = [GRAPHS[name](x)]
    points, expected = truth(x, outputs)
    assert_same(Batched([x], outputs)({x: points}, ROWS), expected)
    assert_same(Batched([x], outputs).few({x: points}, ROWS), expected)


@pytest.mark.parametrize(
    "model", [hierarchy, logistic_regression, covariance, mixture, sometimes_invalid]
)
def test_a_log_density_and_its_gradient_are_those_of_pytensor(model):
    x, outputs = graph_of(model)
    points, expected = truth(x, outputs)
    assert_same(Batched([x], outputs)({x: points}, ROWS), expected)
    assert_same(Batched([x], outputs).few({x: points}, ROWS), expected)


def test_the_compiled_form_gives_the_same_rows(compiled):
    x, outputs = graph_of(hierarchy)
    points, expected = truth(x, outputs)
    function = RowFunction({x: points[:1]}, outputs)
    assert_same(function(points), expected)
    assert "_compiled" in vars(function)


def test_inputs_and_givens_may_lie_inside_the_graph():
    x, y = pm.Normal.dist(), pm.Normal.dist()
    inner = pt.exp(x)
    function = Batched([inner], [inner + y], {y: pt.constant(10.0, dtype="float64")})
    assert function({inner: np.arange(3.0)}, 2)[0].tolist() == [10, 11]


def test_a_draw_that_is_no_input_is_refused_unless_only_its_shape_counts():
    draw = pm.Normal.dist(shape=3)
    assert constant_value(draw.shape[0] + 1) == 4
    with pytest.raises(RandomGraphError):
        constant_value(draw + 1)
