"""Public names."""

from exactdraw_pyro import constraints
from exactdraw_pyro.distributions.truncated_bernoulli import NonZeroBernoulli, TruncatedBernoulli

__all__ = ["NonZeroBernoulli", "TruncatedBernoulli", "constraints"]
