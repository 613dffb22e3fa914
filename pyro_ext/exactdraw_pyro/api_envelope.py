"""Public names."""

from exactdraw_pyro.distributions.log_concave import LogConcave
from exactdraw_pyro.univariate import arms, ars

__all__ = ["LogConcave", "arms", "ars"]
