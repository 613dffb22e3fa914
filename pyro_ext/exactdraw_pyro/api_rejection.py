"""Public names."""

from exactdraw_pyro.infer.rejection import Rejection
from exactdraw_pyro.multivariate import learn_proposal, rejection

__all__ = ["Rejection", "learn_proposal", "rejection"]
