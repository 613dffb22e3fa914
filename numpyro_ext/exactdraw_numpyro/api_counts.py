"""Public names."""

from exactdraw_numpyro import constraints
from exactdraw_numpyro.distributions.poisson_binomial import PoissonBinomial
from exactdraw_numpyro.distributions.truncated_bernoulli import NonZeroBernoulli, TruncatedBernoulli
from exactdraw_numpyro.groups import pad_groups

__all__ = ["NonZeroBernoulli", "PoissonBinomial", "TruncatedBernoulli", "constraints", "pad_groups"]
