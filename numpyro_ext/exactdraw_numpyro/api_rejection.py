"""Public names."""

from exactdraw_numpyro.infer.rejection import Rejection
from exactdraw_numpyro.multivariate import learn_proposal, rejection

__all__ = ["Rejection", "learn_proposal", "rejection"]
