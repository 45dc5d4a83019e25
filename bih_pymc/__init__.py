"""Bayesian evaluation of informative hypotheses with PyMC."""

from importlib.metadata import version

from bih_pymc import priors
from bih_pymc.constrained.distribution import Constrained
from bih_pymc.constrained.gibbs_steps import (
    TruncatedBetaGibbs,
    TruncatedGammaGibbs,
    TruncatedNormalGibbs,
)
from bih_pymc.constrained.slice_step import TruncatedSlice
from bih_pymc.datasets import load_dataset
from bih_pymc.errors import DataError, HypothesisError, ModelError
from bih_pymc.evaluation.evaluate import evaluate
from bih_pymc.evaluation.goric import goric
from bih_pymc.evaluation.marginal import compare, marginal_likelihood
from bih_pymc.evaluation.result import Evaluation, load_result
from bih_pymc.evaluation.sample import constrain, sample
from bih_pymc.models.builders import anova, multilevel, regression
from bih_pymc.models.contingency.family import contingency_table
from bih_pymc.models.correlations.family import correlations
from bih_pymc.models.estimates.family import from_estimates
from bih_pymc.models.generalized.meta_analysis import meta_analysis
from bih_pymc.models.latent_class.family import latent_class
from bih_pymc.models.linear.anova_stats import anova_from_stats
from bih_pymc.models.paths.family import path_model
from bih_pymc.models.repeated_measures.family import repeated_measures
from bih_pymc.probability.estimate import Estimate
from bih_pymc.results.criteria import Goric
from bih_pymc.sources.imputations import pool
from bih_pymc.workflow.exploration import Exploration, exploratory
from bih_pymc.workflow.plan import Plan
from bih_pymc.workflow.planning import plan_sample_size
from bih_pymc.workflow.predictive import predictive_criteria
from bih_pymc.workflow.sensitivity import Sensitivity, sensitivity
from bih_pymc.workflow.sequential import Sequential, sequential
from bih_pymc.workflow.synthesis import Synthesis, synthesize

__version__ = version("bih_pymc")

__all__ = [
    "Constrained",
    "DataError",
    "Estimate",
    "Evaluation",
    "Exploration",
    "Goric",
    "HypothesisError",
    "ModelError",
    "Plan",
    "Sensitivity",
    "Sequential",
    "Synthesis",
    "TruncatedBetaGibbs",
    "TruncatedGammaGibbs",
    "TruncatedNormalGibbs",
    "TruncatedSlice",
    "anova",
    "anova_from_stats",
    "compare",
    "constrain",
    "contingency_table",
    "correlations",
    "evaluate",
    "exploratory",
    "from_estimates",
    "goric",
    "latent_class",
    "load_dataset",
    "load_result",
    "marginal_likelihood",
    "meta_analysis",
    "multilevel",
    "path_model",
    "plan_sample_size",
    "pool",
    "predictive_criteria",
    "priors",
    "regression",
    "repeated_measures",
    "sample",
    "sensitivity",
    "sequential",
    "synthesize",
]
