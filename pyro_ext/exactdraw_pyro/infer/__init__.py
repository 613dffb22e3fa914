"""Pyro MCMC kernels."""
