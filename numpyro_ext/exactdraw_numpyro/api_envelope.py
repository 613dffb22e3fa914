"""Public names."""

from exactdraw_numpyro.distributions.log_concave import LogConcave
from exactdraw_numpyro.univariate import arms, ars

__all__ = ["LogConcave", "arms", "ars"]
