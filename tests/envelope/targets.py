"""Log densities with known laws, and some that must be refused."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import pytest
import torch
from scipy import integrate, interpolate, stats
from torch.autograd import forward_ad

INF = np.inf


class Case(NamedTuple):
    log_density: object
    law: object
    low: float = -INF
    high: float = INF


class Tabulated:
    """A smooth law from a fine grid, checked against its known mean and sd."""

    def __init__(self, log_density, mean, sd, log_normalizer):
        self.logpdf = lambda x: log_density(np, x) - log_normalizer
        x = mean + sd * np.linspace(-12, 12, 20_001)
        mass = integrate.cumulative_simpson(np.exp(self.logpdf(x)), x=x, initial=0)
        self.cdf = interpolate.CubicSpline(x, mass / mass[-1])
        self.ppf = lambda q: np.interp(q, mass / mass[-1], x)
        self.mean, self.std = lambda: mean, lambda: sd


class Mixture:
    def __init__(self, *parts):
        self.cdf = lambda x: sum(weight * law.cdf(x) for weight, law in parts)


def log_rate(xp, t):
    return 40 * t - 8 * xp.exp(t) - t * t / 8


def large_terms(xp, v):
    return 600 * v - 550 * xp.log(xp.exp(v) + 0.5) - 2 * xp.sqrt(xp.exp(v) + 0.5)


def two_normals(at, weight=0.5, sd=1.0):
    def log_density(xp, x):
        right = float(np.log(weight / (1 - weight) / sd)) - ((x - at) / sd) ** 2 / 2
        return xp.logaddexp(-((x + at) ** 2) / 2, right)

    return Case(log_density, Mixture((1 - weight, stats.norm(-at)), (weight, stats.norm(at, sd))))


CONCAVE = {
    "log rate": Case(log_rate, Tabulated(log_rate, 1.586873296, 0.1593906521, 23.13416834)),
    "large terms": Case(large_terms, Tabulated(large_terms, 7.81880754, 0.1997888068, 290.389459)),
    "narrow": Case(lambda xp, x: -((x / 1e-6) ** 2) / 2, stats.norm(0, 1e-6)),
    "wide": Case(lambda xp, x: -((x / 1e6) ** 2) / 2, stats.norm(0, 1e6)),
    "distant": Case(lambda xp, x: -((x - 1e4) ** 2) / 2, stats.norm(1e4)),
    "normal tail": Case(lambda xp, x: -x * x / 2, stats.truncnorm(40, INF), low=40),
    "kink": Case(lambda xp, x: -xp.abs(x - 0.3), stats.laplace(0.3)),
    "straight": Case(lambda xp, x: -x, stats.expon(), low=0),
    "constant": Case(lambda xp, x: 0.0, stats.uniform(), 0, 1),
    "nearly flat": Case(lambda xp, x: 1e-8 * x, stats.uniform(), 0, 1),
    "steep edge": Case(lambda xp, x: 0.01 * xp.log(x) - x, stats.gamma(1.01), low=0),
    "beta": Case(lambda xp, x: 0.01 * xp.log(x) + 999 * xp.log1p(-x), stats.beta(1.01, 1000), 0, 1),
    "NaN outside": Case(lambda xp, x: 2 * xp.log(x) - x, stats.gamma(3)),
    "-inf outside": Case(lambda xp, x: xp.where(x > 0, 2 * xp.log(x) - x, -INF), stats.gamma(3)),
    "hidden box": Case(
        lambda xp, x: xp.where((x > -7) & (x < -6), 0 * x, -INF), stats.uniform(-7, 1)
    ),
    "overflow at 0": Case(lambda xp, x: 500 - x - xp.exp(500 - x), stats.gumbel_r(500)),
    "wall": Case(lambda xp, x: xp.where(x < 0, 1e12 * x, -x), stats.expon()),
    "NaN branch": Case(
        lambda xp, x: xp.where(x < 1, -x * x / 2, -(xp.sqrt(x) ** 4) / 2), stats.norm()
    ),
}
NOT_CONCAVE = {
    "two modes": two_normals(3),
    "modes at 5": two_normals(5),
    "unequal modes": two_normals(12, weight=0.2, sd=0.3),
    "student": Case(lambda xp, x: -2 * xp.log1p(x * x / 3), stats.t(3)),
    "cauchy": Case(lambda xp, x: -xp.log1p(x * x), stats.cauchy()),
    "pole": Case(lambda xp, x: -0.5 * xp.log(x) - x, stats.gamma(0.5), low=0),
    "gap": Case(
        lambda xp, x: xp.where(xp.abs(xp.abs(x) - 1) < 0.5, 0 * x, -INF),
        Mixture((0.5, stats.uniform(-1.5, 1)), (0.5, stats.uniform(0.5, 1))),
    ),
}
# The law stands for the words of the error.
IMPROPER = {
    "rising": Case(lambda xp, x: x, "not integrable"),
    "level": Case(lambda xp, x: 0 * x, "not integrable", low=0),
    "NaN": Case(lambda xp, x: x * np.nan, "NaN or infinite at every point"),
    "offset": Case(lambda xp, x: 1e16 - x * x / 2, "precision is lost"),
}
# Only float32 loses these.
IMPRECISE = {
    "offset 1e7": Case(lambda xp, x: 1e7 - x * x / 2, stats.norm()),
    "needle": Case(lambda xp, x: -(((x - 1e4) / 1e-3) ** 2) / 2, stats.norm(1e4, 1e-3)),
}
CASES = CONCAVE | NOT_CONCAVE | IMPROPER | IMPRECISE


def _value_and_slope(x, picked):
    x = torch.tensor(np.asarray(x))
    log_density = partial(list(CASES.values())[np.ravel(picked)[0]].log_density, torch)
    with forward_ad.dual_level():
        value = log_density(forward_ad.make_dual(x, torch.ones_like(x)))
        value, slope = forward_ad.unpack_dual(torch.as_tensor(value, dtype=x.dtype))
    return value.expand(x.shape).numpy(), (torch.zeros_like(x) if slope is None else slope).numpy()


def _call_back(x, picked):
    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return jax.pure_callback(_value_and_slope, (shape, shape), x, picked, vmap_method="expand_dims")


@jax.custom_jvp
def _any_case(x, picked):
    return _call_back(x, picked)[0]


@_any_case.defjvp
def _any_case_jvp(primals, tangents):
    value, slope = _call_back(*primals)
    return value, slope * tangents[0]


def arguments(host, name):
    """The log density of a case, and its bounds as keywords.

    Compiling a sampler takes seconds, so in NumPyro the cases share one function that calls back.
    """
    case, picked = CASES[name], np.int32(list(CASES).index(name))
    bounds = {"low": case.low, "high": case.high}
    if host.name == "pyro":
        return partial(case.log_density, host.xp), bounds
    return lambda x: _any_case(x, picked), bounds


def without(left_out):
    """`any_host` less one pair of host and dtype, which saves NumPyro a compilation."""
    pairs = [(host, dtype) for host in ("numpyro", "pyro") for dtype in ("float64", "float32")]
    kept = [pair for pair in pairs if "-".join(pair) != left_out]
    return pytest.mark.parametrize("any_host", kept, indirect=True, ids="-".join)


def assert_follows(host, draws, law):
    """A test at p = 1e-4 that sees a 2% error in the cdf on 20,000 draws."""
    assert str(draws.dtype).endswith(host.dtype)
    assert stats.kstest(host.numpy(draws).ravel().astype(float), law.cdf).pvalue > 1e-4
