"""Exact draws for Pyro."""

# ruff: noqa: E402
from exactdraw.extras import require

require("pyro", extra="pyro")

from exactdraw_pyro import constraints
from exactdraw_pyro.distributions.log_concave import LogConcave
from exactdraw_pyro.distributions.poisson_binomial import PoissonBinomial
from exactdraw_pyro.distributions.truncated_bernoulli import NonZeroBernoulli, TruncatedBernoulli
from exactdraw_pyro.distributions.truncated_sum import TruncatedCount, TruncatedSum
from exactdraw_pyro.groups import inclusion_probabilities, pad_groups
from exactdraw_pyro.infer.gibbs import CustomGibbs, Gibbs
from exactdraw_pyro.infer.kernels import ARS, AutoGibbs, SubsetGibbs
from exactdraw_pyro.infer.rejection import Rejection
from exactdraw_pyro.infer.reports import explain, to_arviz
from exactdraw_pyro.multivariate import learn_proposal, rejection
from exactdraw_pyro.univariate import arms, ars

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
