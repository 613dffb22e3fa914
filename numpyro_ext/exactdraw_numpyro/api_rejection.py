"""Public names."""

from exactdraw_numpyro.multivariate import learn_proposal, rejection

__all__ = ["learn_proposal", "rejection"]
