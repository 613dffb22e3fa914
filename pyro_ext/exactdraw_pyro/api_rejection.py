"""Public names."""

from exactdraw_pyro.multivariate import learn_proposal, rejection

__all__ = ["learn_proposal", "rejection"]
