"""The likelihood for each value of a builder's `family=`.

To add one, subclass `Likelihood` or one of those in `likelihoods`, and name it in `FAMILIES`.
"""

from bih_pymc.models.regression import likelihoods
from bih_pymc.models.regression.families import amounts, proportions, zero_inflated
from bih_pymc.models.regression.families.categorical import Categorical
from bih_pymc.models.regression.families.cox import Cox
from bih_pymc.models.regression.families.weibull import Weibull
from bih_pymc.models.regression.likelihood import Likelihood

FAMILIES: dict[str, type[Likelihood]] = {
    "gaussian": likelihoods.Gaussian,
    "lognormal": amounts.Lognormal,
    "gamma": amounts.Gamma,
    "beta": proportions.Beta,
    "bernoulli": likelihoods.Bernoulli,
    "binomial": likelihoods.Binomial,
    "beta_binomial": proportions.BetaBinomial,
    "poisson": likelihoods.Poisson,
    "negativebinomial": likelihoods.NegativeBinomial,
    "zero_inflated_poisson": zero_inflated.ZeroInflatedPoisson,
    "zero_inflated_negativebinomial": zero_inflated.ZeroInflatedNegativeBinomial,
    "cumulative": likelihoods.Cumulative,
    "categorical": Categorical,
    "cox": Cox,
    "weibull": Weibull,
}
