"""Public names."""

from exactdraw_pyro import constraints
from exactdraw_pyro.distributions.poisson_binomial import PoissonBinomial
from exactdraw_pyro.distributions.truncated_bernoulli import NonZeroBernoulli, TruncatedBernoulli
from exactdraw_pyro.groups import pad_groups

__all__ = ["NonZeroBernoulli", "PoissonBinomial", "TruncatedBernoulli", "constraints", "pad_groups"]
