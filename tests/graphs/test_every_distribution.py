"""Every distribution that PyMC exports, as a prior that no data bear on. So each Bayes factor is 1."""

import warnings

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import bih_pymc as bih

COV = np.array([[1.0, 0.3, 0.1], [0.3, 1.0, 0.2], [0.1, 0.2, 1.0]])
PATH = np.eye(3, k=1, dtype=int) + np.eye(3, k=-1, dtype=int)
CUTS, SHARES, ZEROS = np.array([-0.5, 0.7]), np.array([0.2, 0.3, 0.5]), np.zeros(3)
KNOTS = np.linspace(0, 1, 9)


def normal(**kwargs):
    return pm.Normal.dist(0, 1, **kwargs)


def start(size=3):
    return pm.MvNormal.dist(np.zeros(size), np.eye(size))


ARGUMENTS = {
    "AR": lambda: {"rho": [0.5], "init_dist": normal(), "steps": 3},
    "AsymmetricLaplace": lambda: {"kappa": 2, "mu": 0, "b": 1},
    "Bernoulli": lambda: {"p": 0.3},
    "Beta": lambda: {"alpha": 2, "beta": 3},
    "BetaBinomial": lambda: {"alpha": 2, "beta": 3, "n": 6},
    "Binomial": lambda: {"n": 6, "p": 0.4},
    "CAR": lambda: {"mu": ZEROS, "W": PATH, "alpha": 0.6, "tau": 2},
    "Categorical": lambda: {"p": SHARES},
    "Cauchy": lambda: {"alpha": 0, "beta": 1},
    "Censored": lambda: {"dist": normal(), "lower": -1, "upper": 1.5},
    "ChiSquared": lambda: {"nu": 4},
    "CustomDist": lambda: {"dist": lambda size: pm.math.exp(normal(size=size))},
    "DensityDist": lambda: {"dist": lambda size: 2 * normal(size=size)},
    "Dirichlet": lambda: {"a": [2, 3, 4]},
    "DirichletMultinomial": lambda: {"n": 8, "a": [2, 3, 4]},
    "DiscreteUniform": lambda: {"lower": 1, "upper": 6},
    "DiscreteWeibull": lambda: {"q": 0.8, "beta": 1.2},
    "EulerMaruyama": lambda: {
        "dt": 0.1,
        "sde_fn": lambda x, a: (-a * x, 1.0),
        "sde_pars": [0.5],
        "init_dist": normal(),
        "steps": 3,
    },
    "ExGaussian": lambda: {"mu": 0, "sigma": 1, "nu": 1},
    "Exponential": lambda: {"lam": 2},
    "GARCH11": lambda: {
        "omega": 0.5,
        "alpha_1": 0.2,
        "beta_1": 0.3,
        "initial_vol": 1.0,
        "steps": 3,
    },
    "Gamma": lambda: {"alpha": 3, "beta": 2},
    "GaussianRandomWalk": lambda: {"init_dist": normal(), "steps": 3},
    "Geometric": lambda: {"p": 0.3},
    "Gumbel": lambda: {"mu": 0, "beta": 1},
    "HalfCauchy": lambda: {"beta": 1},
    "HalfNormal": dict,
    "HalfStudentT": lambda: {"nu": 4},
    "HurdleGamma": lambda: {"psi": 0.7, "alpha": 3, "beta": 2},
    "HurdleLogNormal": lambda: {"psi": 0.7, "mu": 0, "sigma": 1},
    "HurdleNegativeBinomial": lambda: {"psi": 0.7, "mu": 3, "alpha": 2},
    "HurdlePoisson": lambda: {"psi": 0.7, "mu": 3},
    "HyperGeometric": lambda: {"N": 20, "k": 8, "n": 6},
    "Interpolated": lambda: {"x_points": KNOTS, "pdf_points": 1 + KNOTS},
    "InverseGamma": lambda: {"alpha": 3, "beta": 2},
    "KroneckerNormal": lambda: {"mu": np.zeros(6), "covs": [COV, np.eye(2)]},
    "Kumaraswamy": lambda: {"a": 2, "b": 3},
    "LKJCholeskyCov": lambda: {
        "n": 2,
        "eta": 2,
        "sd_dist": pm.Gamma.dist(4, 4),
        "compute_corr": False,
    },
    "LKJCorr": lambda: {"n": 3, "eta": 2},
    "Laplace": lambda: {"mu": 0, "b": 1},
    "LogNormal": dict,
    "Logistic": dict,
    "LogitNormal": dict,
    "Lognormal": dict,
    "MatrixNormal": lambda: {"mu": np.zeros((3, 2)), "rowcov": COV, "colcov": np.eye(2)},
    "Mixture": lambda: {"w": [0.4, 0.6], "comp_dists": [normal(), pm.Laplace.dist(1, 1)]},
    "Moyal": dict,
    "Multinomial": lambda: {"n": 8, "p": SHARES},
    "MvGaussianRandomWalk": lambda: {"mu": ZEROS, "cov": COV, "init_dist": start(), "steps": 2},
    "MvNormal": lambda: {"mu": ZEROS, "cov": COV},
    "MvStudentT": lambda: {"nu": 6, "mu": ZEROS, "scale": COV},
    "MvStudentTRandomWalk": lambda: {
        "nu": 6,
        "mu": ZEROS,
        "scale": COV,
        "init_dist": start(),
        "steps": 2,
    },
    "NegativeBinomial": lambda: {"mu": 3, "alpha": 2},
    "Normal": dict,
    "NormalMixture": lambda: {"w": [0.4, 0.6], "mu": [0, 1], "sigma": [1, 2]},
    "OrderedLogistic": lambda: {"eta": 0.2, "cutpoints": CUTS},
    "OrderedMultinomial": lambda: {"eta": 0.2, "cutpoints": CUTS, "n": 8},
    "OrderedProbit": lambda: {"eta": 0.2, "cutpoints": CUTS},
    "Pareto": lambda: {"alpha": 3, "m": 1},
    "Poisson": lambda: {"mu": 3},
    "RandomWalk": lambda: {
        "init_dist": normal(),
        "innovation_dist": pm.Laplace.dist(0, 1),
        "steps": 3,
    },
    "Rice": lambda: {"nu": 1, "sigma": 1},
    "SkewNormal": lambda: {"alpha": 2},
    "SkewStudentT": lambda: {"a": 3, "b": 4},
    "StickBreakingWeights": lambda: {"alpha": 2, "K": 2},
    "StudentT": lambda: {"nu": 4},
    "Triangular": dict,
    "Truncated": lambda: {"dist": pm.Gamma.dist(3, 2), "lower": 0.5, "upper": 4},
    "TruncatedNormal": lambda: {"lower": -1, "upper": 2},
    "Uniform": dict,
    "VonMises": lambda: {"kappa": 2},
    "Wald": lambda: {"mu": 1, "lam": 2},
    "Weibull": lambda: {"alpha": 2, "beta": 1},
    "Wishart": lambda: {"nu": 6, "V": COV[:2, :2]},
    "ZeroInflatedBinomial": lambda: {"psi": 0.7, "n": 6, "p": 0.4},
    "ZeroInflatedNegativeBinomial": lambda: {"psi": 0.7, "mu": 3, "alpha": 2},
    "ZeroInflatedPoisson": lambda: {"psi": 0.7, "mu": 3},
    "ZeroSumNormal": lambda: {"shape": 3},
}
ELSEWHERE = {
    "Continuous", "Discrete", "Distribution", "SymbolicRandomVariable",  # Base classes.
    "DiracDelta", "Flat", "HalfFlat", "ICAR", "Simulator",  # See test_any_graph.py.
    "PolyaGamma",  # It needs a further package.
    "WishartBartlett",  # It is a Deterministic of normal and chi-squared variables.
}  # fmt: skip


ATOMS = {"Censored": -1, "HurdleGamma": 0, "HurdleLogNormal": 0}


def test_every_distribution_is_listed():
    assert set(pm.distributions.__all__) - ELSEWHERE == set(ARGUMENTS)


def assert_nothing_is_learnt(model, name, like=None):
    """Weigh a bound and an equality on one element, with prior draws in place of chains."""
    with warnings.catch_warnings(action="ignore"):
        draws = pm.draw(
            getattr(model["x"], "values", model["x"]) if like is None else like,
            4000,
            random_seed=1,
            mode="FAST_COMPILE",
        )
    dims = model.named_vars_to_dims.get("x") or [f"x_dim_{k}" for k in range(draws.ndim - 1)]
    posterior = xr.Dataset(
        {"x": (("chain", "draw", *dims), draws.reshape(4, 1000, *draws.shape[1:]))}
    )
    last = draws.reshape(4000, -1)[:, -1]
    atom = ATOMS.get(name)
    name = f"x[{', '.join(str(n - 1) for n in draws.shape[1:])}]" if draws.ndim > 1 else "x"
    middle = np.quantile(last, 0.6, method="lower")
    bound = middle + 0.5 if last.dtype.kind == "i" and middle < last.max() else middle - 1e-3
    text, idata = (
        f"{name} > {bound:.4f}; {name} = {middle if atom is None else atom:.3f}",
        xr.DataTree.from_dict({"posterior": posterior}),
    )
    table = bih.evaluate(model, text, idata=idata, random_seed=1, progressbar=False).table.loc[
        ["H1", "H2"]
    ]
    assert (table.mcse_u < 0.1).all()
    assert (table.log_bf_u.abs() < 4 * table.mcse_u + 1e-3).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # PyMC warns of some of its own distributions.
@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_prior_without_data_gives_bayes_factors_of_one(name):
    with pm.Model() as model:
        getattr(pm, name)("x", **ARGUMENTS[name]())
        pm.Normal("y", observed=0.0)
    # PyMC's draws of a CAR do not follow its density.
    like = pm.MvNormal.dist(ZEROS, tau=2 * (np.diag(PATH.sum(axis=0)) - 0.6 * PATH))
    assert_nothing_is_learnt(model, name, like if name == "CAR" else None)


with warnings.catch_warnings(action="ignore"):  # It warns that it is experimental.
    import pymc.dims as pmd
    from pytensor.xtensor import as_xtensor


def along(values, *dims):
    return as_xtensor(np.array(values, float), dims=dims)


WITH_DIMS = {
    name: ARGUMENTS[name] for name in ARGUMENTS if hasattr(pmd, name) and name != "CustomDist"
} | {
    "Categorical": lambda: {"p": along(SHARES, "k"), "core_dims": "k"},
    "Censored": lambda: {"dist": pmd.Normal.dist(), "lower": -1, "upper": 1.5},
    "Dirichlet": lambda: {"a": along([2, 3, 4], "k"), "core_dims": "k"},
    "LKJCorr": lambda: {"eta": 2, "core_dims": ("k", "j")},
    "Logistic": lambda: {"mu": 0, "s": 1},
    "Multinomial": lambda: {"n": 8, "p": along(SHARES, "k"), "core_dims": "k"},
    "MvNormal": lambda: {
        "mu": along(ZEROS, "k"),
        "cov": along(COV, "k", "j"),
        "core_dims": ("k", "j"),
    },
    "Triangular": lambda: {"lower": 0, "c": 0.4, "upper": 1},
    "VonMises": lambda: {"mu": 0, "kappa": 2},
    "ZeroSumNormal": lambda: {"core_dims": "k"},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_DIMS)
def test_so_does_one_from_pymc_dims_that_is_broadcast(name):
    with pm.Model(coords={"g": range(2), "k": range(3), "j": range(3)}) as model:
        arguments = WITH_DIMS[name]()
        core = arguments["core_dims"] if name in ("LKJCorr", "ZeroSumNormal") else [...]
        getattr(pmd, name)("x", **arguments, dims=("g", *core))
        pmd.Normal("y", observed=as_xtensor(0.0))
    assert_nothing_is_learnt(model, name)


def test_a_custom_distribution_of_pymc_dims_says_how_to_write_it():
    with pm.Model(coords={"g": range(2)}) as model:
        pmd.CustomDist(
            "x", dist=lambda extra_dims: 2 * pmd.Normal.dist(dim_lengths=extra_dims), dims="g"
        )
        pmd.Normal("y", observed=as_xtensor(0.0))
    with pytest.raises(bih.ModelError, match="Write 'x' with dims="):
        bih.evaluate(model, "x[0] > 0")
