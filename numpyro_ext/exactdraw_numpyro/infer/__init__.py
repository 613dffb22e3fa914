"""NumPyro MCMC kernels."""
