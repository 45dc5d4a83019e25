"""TRANSITIONAL."""

from types import SimpleNamespace

from bih_pymc.probability.density import Density
from bih_pymc.probability.density import UnsuitedError as UnsuitedError
from bih_pymc.probability.density import robust_cholesky as robust_cholesky


def evaluated(target, points):
    return target.evaluate(points)


def _plain(x):
    return SimpleNamespace(has_gradient=False, chol=x.chol, log_density=x.log_density)


def gradient_from_heights(integrand, points):
    return Density.gradient(_plain(integrand), points)


def precision_from_heights(integrand, point):
    return Density.precision(_plain(integrand), point)
