"""Public names."""

from exactdraw_pyro.infer.gibbs import CustomGibbs, Gibbs
from exactdraw_pyro.infer.kernels import ARS, AutoGibbs, SubsetGibbs
from exactdraw_pyro.infer.reports import explain, to_arviz

__all__ = ["ARS", "AutoGibbs", "CustomGibbs", "Gibbs", "SubsetGibbs", "explain", "to_arviz"]
