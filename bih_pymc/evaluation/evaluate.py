"""The main call: a model and hypotheses in, Bayes factors out."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import xarray as xr

from bih_pymc.data.rows import Exclusion
from bih_pymc.errors import ModelError, listing
from bih_pymc.evaluation.all_hypotheses import weigh_all
from bih_pymc.evaluation.diagnosis import Diagnosis
from bih_pymc.evaluation.result import Evaluation
from bih_pymc.evaluation.weighing import METHODS, Method
from bih_pymc.evaluation.weights import Weights, read_weights
from bih_pymc.graphs.chains import Sampler
from bih_pymc.hypotheses import Hypotheses
from bih_pymc.hypotheses.several import meaning
from bih_pymc.priors.prior import Prior, require_positive
from bih_pymc.results.checks import unmended
from bih_pymc.results.files import Saved
from bih_pymc.sources.base import AnyModel, read_all
from bih_pymc.sources.dispatch import source_of

_RELEASE = version("bih_pymc")
_METHOD = (
    "Klugkist & Hoijtink (2007). The Bayes factor for inequality and about equality constrained "
    "models. Computational Statistics & Data Analysis, 51, 6367-6379."
)
_DENSITIES = (
    "Wetzels, Grasman & Wagenmakers (2010). An encompassing prior generalization of the "
    "Savage-Dickey density ratio. Computational Statistics & Data Analysis, 54, 2094-2102."
)


def evaluate(
    model: AnyModel,
    hypotheses: Hypotheses,
    *,
    idata: xr.DataTree | None = None,
    prior: Prior | None = None,
    delta: float | None = None,
    define: Mapping[str, str] | None = None,
    weights: Weights = None,
    potentials: Mapping[str, str] | None = None,
    trust_prior_draws: bool = False,
    method: Method = "auto",
    precision: float | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    sample_kwargs: Mapping[str, object] | None = None,
) -> Evaluation:
    """Compute the Bayes factors of informative hypotheses.

    Parameters
    ----------
    model
        A builder's model, any PyMC or Bambi model, a DataTree with prior and posterior draws, a
        statsmodels fit, or the result of `from_estimates` or `pool`.
    hypotheses : str, list or dict
        Constraints on the parameters. In a string, ``;`` or a line break starts the next
        hypothesis. A dict gives them names.
    idata : xarray.DataTree, optional
        Chains of the unconstrained model. Without them, a model that needs chains is sampled.
    prior : optional
        One of `bih_pymc.priors`, in place of a builder's own.
    delta : float, optional
        The largest difference that ``~`` counts as about equal.
    define : dict, optional
        Shorthands: names for expressions of the parameters.
    weights : list or dict, optional
        Prior weights of the hypotheses, equal by default. ``Hu`` and ``Hc`` get the mean weight
        unless the dict names them.
    potentials : dict, optional
        For each Potential of the model, whether it is ``"prior"`` or ``"likelihood"``.
    trust_prior_draws : bool
        For a DataTree without its model: your word that the model has no ``transform=`` and no
        Potential in its prior. It is asked for where the draws look as if it might have.
    method : {"auto", "count"}
        The best route, or the textbook count of draws.
    precision : float, optional
        The wanted standard error of a log Bayes factor: by default 0.01. A model that needs
        chains gets 0.02 from importance sampling, and up to 0.05 from a count, from sequential Monte
        Carlo or with many random effects.
    random_seed : int or numpy.random.Generator, optional
        One seed gives one answer.
    progressbar : bool
        Whether PyMC shows its progress while it samples.
    sample_kwargs : dict, optional
        Arguments of `pymc.sample`, such as ``draws``, ``tune``, ``target_accept`` or ``cores``,
        for wherever the call needs chains.

    Returns
    -------
    Evaluation

    References
    ----------
    Klugkist & Hoijtink (2007). The Bayes factor for inequality and about equality constrained
    models. Computational Statistics & Data Analysis, 51, 6367-6379.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> result = bih.evaluate(model, {"feigned": "con > amn > {pat, sim}"})
    >>> result.table.loc["feigned", ["fit", "complexity", "bf_u"]].astype(float).round(3).tolist()
    [0.998, 0.083, 11.974]
    """
    if method not in METHODS:
        raise ModelError(f"method must be one of {listing(METHODS)}, but it is {method!r}.")
    if precision is not None:
        require_positive("precision", precision)
    rng = np.random.default_rng(random_seed)
    sampler = Sampler.of(rng, progressbar, sample_kwargs)
    source = source_of(
        model, idata=idata, prior=prior, potentials=potentials, trust_prior_draws=trust_prior_draws
    )
    source, read = read_all(source, hypotheses, delta, define)
    prior_weights = read_weights(weights, [hypothesis.name for hypothesis in read])
    resolved, notes = source.resolve(read)
    update = source.condition(resolved, read, sampler)
    described = source.describe(read)
    update = replace(update, notes=(*described.notes, *update.notes, *notes))
    findings = weigh_all(source, read, prior_weights, update, rng, precision, method)
    definitions = dict(define or {})
    has_equality = any(hypothesis.has_equality for hypothesis in read)
    references = _METHOD, *([_DENSITIES] if has_equality else []), *described.references
    findings = replace(
        findings,
        prior=str(resolved),
        definitions=definitions,
        sample=described.sample,
        design=described.design,
        caveats=(*described.caveats, *unmended(described.checks)),
        checks=described.checks,
        references=references,
        prior_gives_estimates=update.is_ratio or prior is None,
        release=_RELEASE,
        exclusions=tuple(note for note in described.notes if isinstance(note, Exclusion)),
    )
    named, seed = {hypothesis.name: hypothesis for hypothesis in read}, int(rng.integers(2**62))
    diagnosis = Diagnosis(source, resolved, update, named, delta, definitions, sampler, seed)
    meanings = {name: meaning(each, source.parameters.names) for name, each in named.items()}
    return Evaluation(Saved(findings, meanings, {}), diagnosis)
