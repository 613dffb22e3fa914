"""Public names."""

from exactdraw_numpyro import constraints
from exactdraw_numpyro.distributions.truncated_bernoulli import NonZeroBernoulli, TruncatedBernoulli

__all__ = ["NonZeroBernoulli", "TruncatedBernoulli", "constraints"]
