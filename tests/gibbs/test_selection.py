"""Variable selection against the enumeration of all models."""

from itertools import product

import numpy as np
from scipy import special, stats


def run(host, kernel, *args, warmup, samples):
    found = host.mcmc(kernel, *args, warmup=warmup, samples=samples).get_samples()
    return {name: host.numpy(x) for name, x in found.items()}


def all_states(size):
    return np.array(list(product([0, 1], repeat=size)))


def normal_evidence(X, y, states, slab=1.0, noise=1.0):
    """The log density of y under each model, with its coefficients integrated out."""
    covariances = ((X * s * slab**2) @ X.T + noise**2 * np.eye(len(y)) for s in states)
    return np.array([stats.multivariate_normal(cov=c).logpdf(y) for c in covariances])


def assert_copies_agree(draws, expected, most_error):
    """Independent chains, along the second axis, have these means to within their own spread."""
    means = draws.mean(axis=0)
    error = means.std(axis=0, ddof=1) / np.sqrt(len(means))
    assert error.max() < most_error
    np.testing.assert_array_less(np.abs(means.mean(axis=0) - expected), 4.5 * error + 1e-4)


def test_flips_keep_to_groups_and_masks(host):
    h, rng = host, np.random.default_rng(0)
    X, logits = rng.normal(size=(4, 11)), rng.normal(size=11)
    groups, active = np.array([0, 1, 2, 0, 1, 2, 0, 1, 2, 1, 2]), np.arange(11) != 4
    low, high = np.array([1, 0, 1]), np.array([1, 2, 3])

    def model():
        with h.plate("copies", 300):
            bounds = {"at_least": h.array(low), "at_most": h.array(high), "groups": groups}
            law = h.ed.TruncatedBernoulli(logits=h.array(logits), active=h.array(active), **bounds)
            on = h.sample("on", law)
            mean = h.xp.tanh((on * 1.0) @ h.array(X.T))
            h.sample("y", h.dist.Normal(mean, 0.7).to_event(1), obs=h.array(np.ones(4)))

    kernel = h.ed.SubsetGibbs(model)
    assert "swapped" in h.ed.explain(kernel)
    on = run(h, kernel, warmup=30, samples=100)["on"]
    states = all_states(11)
    counts = states @ np.eye(3)[groups]
    states = states[((counts >= low) & (counts <= high)).all(axis=1) & (states[:, 4] == 0)]
    fit = stats.norm(np.tanh(states @ X.T), 0.7).logpdf(1).sum(axis=1)
    assert_copies_agree(on, special.softmax(states @ logits + fit) @ states, 0.01)
    assert np.isin(on.astype(int) @ 2 ** np.arange(11), states @ 2 ** np.arange(11)).all()


def test_flips_cross_between_columns_of_opposite_sign_and_other_units(single_host):
    h, rng = single_host, np.random.default_rng(1)
    x = rng.normal(size=(30, 3))
    X = np.column_stack([x[:, 0], -3 * x[:, 0] + 0.03 * x[:, 1], x[:, 1], x[:, 2]])
    y = 5 * x[:, 0] + 0.3 * x[:, 2] + rng.normal(size=30)

    def model():
        with h.plate("copies", 100):
            on = h.sample("on", h.ed.TruncatedBernoulli(h.xp.full((4,), 0.5), exactly=2))
            beta = h.sample("beta", h.dist.Normal(0.0, 20.0).expand([4]).to_event(1))
            mean = h.xp.where(on == 1, beta, 0.0) @ h.array(X.T)
            h.sample("y", h.dist.Normal(mean, 1.0).to_event(1), obs=h.array(y))

    on = run(h, h.ed.SubsetGibbs(model), warmup=50, samples=120)["on"]
    states = all_states(4)[all_states(4).sum(axis=1) == 2]
    assert_copies_agree(on, special.softmax(normal_evidence(X, y, states, 20.0)) @ states, 0.015)


def test_a_coin_gates_a_row_of_positive_coefficients(host):
    h, y = host, np.array([[0.0, 0.3], [1.0, 0.6], [0.9, 1.4]])

    def model():
        with h.plate("copies", 200, dim=-2), h.plate("rows", 3, dim=-1):
            on = h.sample("on", h.dist.Bernoulli(0.3))
            size = h.sample("size", h.dist.LogNormal(0.0, 1.0).expand([2]).to_event(1))
            h.sample("y", h.dist.Normal(on[..., None] * size, 0.5).to_event(1), obs=h.array(y))

    on = run(h, h.ed.SubsetGibbs(model), warmup=20, samples=100)["on"]
    sizes = stats.lognorm(1).ppf((np.arange(20_000) + 0.5) / 20_000)
    ratios = stats.norm(sizes, 0.5).pdf(y[..., None]).mean(axis=-1) / stats.norm(0, 0.5).pdf(y)
    assert_copies_agree(on, special.expit(np.log(ratios).sum(axis=1) + special.logit(0.3)), 0.01)


def test_a_random_effect_beside_a_coin_is_not_gated(host):
    h = host

    def model():
        z = h.sample("z", h.ed.TruncatedBernoulli(h.xp.full((12,), 0.5), at_most=6))
        eta = h.sample("eta", h.dist.Normal(0.0, 1.0).expand([12]).to_event(1))
        h.sample("y", h.dist.Normal(z / (1 + h.xp.exp(-eta)), 1.0).to_event(1), obs=h.xp.ones(12))

    assert "gates" not in h.ed.explain(h.ed.AutoGibbs(model))
