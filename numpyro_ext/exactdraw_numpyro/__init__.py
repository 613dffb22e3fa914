"""Exact draws for NumPyro."""

# ruff: noqa: E402
from exactdraw.extras import require

require("numpyro", extra="numpyro")

from numpyro.infer.gibbs import CustomGibbs

from exactdraw_numpyro import constraints
from exactdraw_numpyro.distributions.log_concave import LogConcave
from exactdraw_numpyro.distributions.poisson_binomial import PoissonBinomial
from exactdraw_numpyro.distributions.truncated_bernoulli import NonZeroBernoulli, TruncatedBernoulli
from exactdraw_numpyro.distributions.truncated_sum import TruncatedCount, TruncatedSum
from exactdraw_numpyro.groups import inclusion_probabilities, pad_groups
from exactdraw_numpyro.infer.gibbs import Gibbs
from exactdraw_numpyro.infer.kernels import ARS, AutoGibbs, SubsetGibbs
from exactdraw_numpyro.infer.rejection import Rejection
from exactdraw_numpyro.infer.reports import explain, to_arviz
from exactdraw_numpyro.multivariate import learn_proposal, rejection
from exactdraw_numpyro.univariate import arms, ars

__all__ = [
    "ARS",
    "AutoGibbs",
    "CustomGibbs",
    "Gibbs",
    "LogConcave",
    "NonZeroBernoulli",
    "PoissonBinomial",
    "Rejection",
    "SubsetGibbs",
    "TruncatedBernoulli",
    "TruncatedCount",
    "TruncatedSum",
    "arms",
    "ars",
    "constraints",
    "explain",
    "inclusion_probabilities",
    "learn_proposal",
    "pad_groups",
    "rejection",
    "to_arviz",
]
