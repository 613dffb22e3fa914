"""Univariate densities given by their logarithm: hulls, adaptive rejection and quadrature."""
