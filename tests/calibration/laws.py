"""The families of the generated models, each in NumPy and as a host spells it."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats


class Law:
    """A family's name and its parameters, in the hosts' order."""

    def __init__(self, family, *parameters):
        self.name = family
        self.family = FAMILIES[family]
        self.parameters = parameters

    def reference(self):
        return self.family.reference(*self.parameters)

    def hosted(self, host):
        if self.family.hosted is None:
            return getattr(host.dist, self.name)(*self.parameters)
        return self.family.hosted(host, *self.parameters)


class Scalar:
    """One of SciPy's families. It is not frozen, because freezing takes a millisecond."""

    def __init__(self, family, *parameters):
        self.family = family
        self.parameters = parameters

    def draw(self, rng, shape):
        return self.family.rvs(*self.parameters, size=shape, random_state=rng)

    def log_density(self, x):
        discrete = isinstance(self.family, stats.rv_discrete)
        return (self.family.logpmf if discrete else self.family.logpdf)(x, *self.parameters)


class Categorical(NamedTuple):
    probs: np.ndarray

    def draw(self, rng, shape):
        return (rng.random((*shape, 1)) > np.cumsum(self.probs, -1)[..., :-1]).sum(-1)

    def log_density(self, x):
        chosen = x[..., None] == np.arange(self.probs.shape[-1])
        return np.log((self.probs * chosen).sum(-1))


class Dirichlet(NamedTuple):
    concentration: np.ndarray

    def draw(self, rng, shape):
        gammas = rng.gamma(self.concentration, size=(*shape, self.concentration.shape[-1]))
        return gammas / gammas.sum(-1, keepdims=True)

    def log_density(self, x):
        alpha = self.concentration
        terms = (alpha - 1) * np.log(x) - special.gammaln(alpha)
        return terms.sum(-1) + special.gammaln(alpha.sum(-1))


class MultivariateNormal(NamedTuple):
    loc: np.ndarray
    scale_tril: np.ndarray

    def draw(self, rng, shape):
        noise = rng.normal(size=(*shape, self.loc.shape[-1], 1))
        return self.loc + (self.scale_tril @ noise)[..., 0]

    def log_density(self, x):
        noise = np.linalg.inv(self.scale_tril) @ (x - self.loc)[..., None]
        scales = np.diagonal(self.scale_tril, axis1=-2, axis2=-1)
        return (stats.norm.logpdf(noise[..., 0]) - np.log(scales)).sum(-1)


class TruncatedBernoulli:
    """A short row of coins with a bounded count, by listing its patterns."""

    def __init__(self, logits, at_least, at_most):
        rows = itertools.product((0, 1), repeat=logits.shape[-1])
        self.patterns = np.array([row for row in rows if at_least <= sum(row) <= at_most])
        self.probs = special.softmax(logits @ self.patterns.T, axis=-1)

    def draw(self, rng, shape):
        return self.patterns[Categorical(self.probs).draw(rng, shape)]

    def log_density(self, x):
        chosen = (x[..., None, :] == self.patterns).all(-1)
        return np.log((self.probs * chosen).sum(-1))


@functools.cache
def false_normal(dist):
    class FalseNormal(dist.Normal):
        def log_prob(self, value):
            return dist.Laplace(self.loc, self.scale).log_prob(value)

    return FalseNormal


@functools.cache
def false_gamma(dist):
    class FalseGamma(dist.Gamma):
        def log_prob(self, value):
            return dist.Gamma(self.concentration + 2, self.rate).log_prob(value)

    return FalseGamma


@functools.cache
def false_poisson(dist):
    class FalsePoisson(dist.Poisson):
        def log_prob(self, value):
            return dist.Poisson(self.rate / 2 + 0.5).log_prob(value)

    return FalsePoisson


class Family(NamedTuple):
    """`hosted` is needed only where the hosts' class has another name, or takes keywords."""

    reference: Callable
    hosted: Callable | None = None
    support: str = "interval"


FAMILIES = {
    "Normal": Family(lambda loc, scale: Scalar(stats.norm, loc, scale)),
    "Laplace": Family(lambda loc, scale: Scalar(stats.laplace, loc, scale)),
    "StudentT": Family(lambda df, loc, scale: Scalar(stats.t, df, loc, scale)),
    "HalfNormal": Family(lambda scale: Scalar(stats.halfnorm, 0, scale)),
    "LogNormal": Family(lambda loc, scale: Scalar(stats.lognorm, scale, 0, np.exp(loc))),
    "Exponential": Family(lambda rate: Scalar(stats.expon, 0, 1 / rate)),
    "Gamma": Family(lambda shape, rate: Scalar(stats.gamma, shape, 0, 1 / rate)),
    "InverseGamma": Family(lambda shape, scale: Scalar(stats.invgamma, shape, 0, scale)),
    "Uniform": Family(lambda low, high: Scalar(stats.uniform, low, high - low)),
    "Beta": Family(lambda a, b: Scalar(stats.beta, a, b)),
    "Dirichlet": Family(Dirichlet, support="simplex"),
    "MultivariateNormal": Family(
        MultivariateNormal,
        lambda host, loc, tril: host.dist.MultivariateNormal(loc, scale_tril=tril),
        support="vector",
    ),
    "Poisson": Family(lambda rate: Scalar(stats.poisson, rate), support="integer"),
    "Binomial": Family(lambda n, p: Scalar(stats.binom, n, p), support="integer"),
    "Categorical": Family(Categorical, support="integer"),
    "Bernoulli": Family(lambda p: Scalar(stats.bernoulli, p), support="coin"),
    "BernoulliLogits": Family(
        lambda logits: Scalar(stats.bernoulli, special.expit(logits)),
        lambda host, logits: host.dist.Bernoulli(logits=logits),
        support="coin",
    ),
    "Indicator": Family(
        lambda holds: Scalar(stats.bernoulli, 1.0 * holds),
        lambda host, holds: host.dist.Bernoulli(1.0 * holds),
        support="coin",
    ),
    "TruncatedBernoulli": Family(
        TruncatedBernoulli,
        lambda host, logits, at_least, at_most: host.ed.TruncatedBernoulli(
            logits=logits, at_least=at_least, at_most=at_most
        ),
        support="coin",
    ),
    # Subclasses with a `log_prob` of their own, to which no rule for their parents applies.
    "FalseNormal": Family(
        lambda loc, scale: Scalar(stats.laplace, loc, scale),
        lambda host, loc, scale: false_normal(host.dist)(loc, scale),
    ),
    "FalseGamma": Family(
        lambda shape, rate: Scalar(stats.gamma, shape + 2, 0, 1 / rate),
        lambda host, shape, rate: false_gamma(host.dist)(shape, rate),
    ),
    "FalsePoisson": Family(
        lambda rate: Scalar(stats.poisson, rate / 2 + 0.5),
        lambda host, rate: false_poisson(host.dist)(rate),
        support="integer",
    ),
}
