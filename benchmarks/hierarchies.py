"""Common hierarchical models. Each function returns one that holds its own data."""

from functools import partial

import numpy as np

from examples import random_effects


def vector(law, size):
    return law.expand([size]).to_event(1)


def varying_slopes(h, rng):
    """varying intercepts and slopes, 85 groups"""
    group, x = rng.integers(85, size=900), (rng.random(900) < 0.3) * 1.0
    y = rng.normal(1.5, 0.4, 85)[group] + rng.normal(-0.7, 0.3, 85)[group] * x
    group, x, y = map(h.array, (group, x, rng.normal(y, 0.7)))

    def model():
        mean = h.sample("mean", vector(h.dist.Normal(0.0, 5.0), 2))
        scale = h.sample("scale", vector(h.dist.HalfNormal(2.0), 3))
        with h.plate("groups", 85):
            a, b = (h.sample(name, h.dist.Normal(mean[k], scale[k])) for k, name in enumerate("ab"))
        with h.plate("rows", 900):
            h.sample("y", h.dist.Normal(a[group] + b[group] * x, scale[2]), obs=y)

    return model


def item_response(h, rng):
    """item response, 500 people by 20 items"""
    y = h.array(
        (rng.logistic(size=(500, 20)) < rng.normal(size=(500, 1)) - rng.normal(size=20)) * 1.0
    )

    def model():
        scale = h.sample("scale", h.dist.HalfNormal(2.0))
        ability = h.sample("ability", vector(h.dist.Normal(0.0, scale), 500))
        difficulty = h.sample("difficulty", vector(h.dist.Normal(0.0, 3.0), 20))
        h.sample("y", h.dist.Bernoulli(logits=ability[:, None] - difficulty).to_event(2), obs=y)

    return model


def mixed_logistic(h, rng):
    """mixed logistic regression, 200 groups"""
    group, X = rng.integers(200, size=3000), np.c_[np.ones(3000), rng.normal(size=(3000, 7))]
    y = rng.logistic(size=3000) < X @ rng.normal(0, 0.4, 8) + rng.normal(size=200)[group]
    group, X, y = map(h.array, (group, X, y * 1.0))

    def model():
        scale = h.sample("scale", h.dist.HalfNormal(2.0))
        beta = h.sample("beta", vector(h.dist.Normal(0.0, 3.0), 8))
        u = h.sample("u", vector(h.dist.Normal(0.0, scale), 200))
        h.sample("y", h.dist.Bernoulli(logits=X @ beta + u[group]).to_event(1), obs=y)

    return model


def beta_binomial(h, rng):
    """beta-binomial, 70 groups"""
    trials = rng.integers(10, 50, 70)
    trials, y = h.array(trials * 1.0), h.array(rng.binomial(trials, rng.beta(2.4, 14, 70)) * 1.0)

    def model():
        mean, size = (
            h.sample("mean", h.dist.Beta(1.0, 1.0)),
            h.sample("size", h.dist.Gamma(1.0, 0.05)),
        )
        with h.plate("groups", 70):
            rate = h.sample("rate", h.dist.Beta(mean * size, (1 - mean) * size))
            h.sample("y", h.dist.Binomial(trials, rate), obs=y)

    return model


def epil(h, _):
    """the epil trial, two nested plates"""
    return partial(random_effects.model, h, *random_effects.load(h))


MODELS = (varying_slopes, item_response, mixed_logistic, beta_binomial, epil)
