"""Public names."""

from numpyro.infer.gibbs import CustomGibbs

from exactdraw_numpyro.infer.gibbs import Gibbs
from exactdraw_numpyro.infer.kernels import ARS, AutoGibbs, SubsetGibbs
from exactdraw_numpyro.infer.reports import explain, to_arviz

__all__ = ["ARS", "AutoGibbs", "CustomGibbs", "Gibbs", "SubsetGibbs", "explain", "to_arviz"]
