from . import priors
from .constrained.distribution import Constrained
from .constrained.gibbs_steps import (
    TruncatedBetaGibbs,
    TruncatedGammaGibbs,
    TruncatedNormalGibbs,
)
from .constrained.slice_step import TruncatedSlice
from .datasets import load_dataset
from .errors import DataError, HypothesisError, ModelError
from .evaluation.evaluate import evaluate
from .evaluation.goric import goric
from .evaluation.marginal import compare, marginal_likelihood
from .evaluation.result import Evaluation, load_result
from .evaluation.sample import constrain, sample
from .models.builders import anova, multilevel, regression
from .models.contingency.family import contingency_table
from .models.correlations.family import correlations
from .models.estimates.family import from_estimates
from .models.estimates.fits import from_fit
from .models.latent_class.family import latent_class
from .models.paths.family import path_model
from .models.repeated_measures.family import repeated_measures
from .models.univariate.anova_stats import anova_from_stats
from .models.univariate.meta_analysis import meta_analysis
from .probability.estimate import Estimate
from .results.criteria import Goric
from .sources.imputations import pool
from .workflow.exploration import Exploration, exploratory
from .workflow.plan import Plan
from .workflow.planning import plan_sample_size
from .workflow.predictive import predictive_criteria
from .workflow.sensitivity import Sensitivity, sensitivity
from .workflow.sequential import Sequential, sequential
from .workflow.synthesis import Synthesis, synthesize
from .workflow.term_table import TermTable

__version__: str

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
    "TermTable",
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
    "from_fit",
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
