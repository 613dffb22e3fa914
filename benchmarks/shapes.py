"""Densities with known answers, for the tests and benchmarks of rejection.

Each takes a host. Its `statistics` map draws to columns whose true means are `expected`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Shape(NamedTuple):
    dim: int
    log_density: Callable
    log_evidence: float | None = None
    statistics: Callable | None = None
    expected: tuple[float, ...] = ()


def banana(host):
    """x1 ~ N(0, 2^2) and x2 ~ N(x1^2 / 2 - 2, 0.5^2)."""
    normal = host.dist.Normal

    def log_density(x):
        return normal(0.0, 2.0).log_prob(x[0]) + normal(x[0] ** 2 / 2 - 2, 0.5).log_prob(x[1])

    def statistics(x):
        return x[:, 0] ** 2, abs(x[:, 0]) > 4, (x[:, 1] - x[:, 0] ** 2 / 2 + 2) ** 2

    return Shape(2, log_density, 0.0, statistics, (4, math.erfc(math.sqrt(2)), 0.25))


def ring(host, radius=3.0, width=0.2):
    def log_density(x):
        return -0.5 * ((host.xp.sqrt(x @ x) - radius) / width) ** 2

    def statistics(x):
        return (x**2).sum(axis=1), x[:, 0], x[:, 0] * x[:, 1]

    log_evidence = math.log((2 * math.pi) ** 1.5 * radius * width)
    return Shape(2, log_density, log_evidence, statistics, (radius**2 + 3 * width**2, 0, 0))


def two_modes(host):
    """A fifth of the mass is in a narrow mode, far from the broad one."""

    def mode(x, weight, mean, sd):
        return math.log(weight) + host.dist.Normal(mean, sd).log_prob(x).sum()

    def log_density(x):
        return host.xp.logaddexp(mode(x, 0.2, -10.0, 0.3), mode(x, 0.8, 10.0, 2.0))

    return Shape(2, log_density, 0.0, lambda x: (x[:, 0] < 0, x[:, 1]), (0.2, 6))


def triangle(host):
    """The first two shares of a flat Dirichlet."""

    def log_density(x):
        return host.xp.where((x > 0).all() & (x.sum() < 1), 0.0, -math.inf)

    def statistics(x):
        return x[:, 0], x[:, 1] > 0.9, x[:, 0] * x[:, 1]

    return Shape(2, log_density, math.log(0.5), statistics, (1 / 3, 0.01, 1 / 12))


def badly_scaled(host):
    """A normal in 5 dimensions, with scales from 1e-4 to 1e4 and correlations of 0.95."""
    scales, correlation = 10.0 ** np.arange(-4, 5, 2), 0.95 + 0.05 * np.eye(5)
    unit, precision = host.array(scales), host.array(np.linalg.inv(correlation))

    def log_density(x):
        z = x / unit - 30
        return -0.5 * z @ precision @ z

    def statistics(x):
        z = x / scales - 30
        return z[:, 0], z[:, 4] ** 2, z[:, 1] * z[:, 3]

    log_evidence = np.linalg.slogdet(2 * math.pi * correlation)[1] / 2
    return Shape(5, log_density, log_evidence, statistics, (0, 1, 0.95))


def logistic_regression(host, dim, rows=100):
    """The posterior of the coefficients of correlated covariates, under standard normal priors."""
    rng = np.random.default_rng(dim)
    covariates = rng.normal(size=(rows, dim)) + rng.normal(size=(rows, 1))
    outcomes = rng.logistic(size=rows) < covariates @ rng.normal(size=dim) / math.sqrt(dim)
    signed = host.array(covariates * np.where(outcomes, 1, -1)[:, None])

    def log_density(x):
        logits = signed @ x
        return -host.xp.logaddexp(0 * logits, -logits).sum() - x @ x / 2

    return Shape(dim, log_density)
