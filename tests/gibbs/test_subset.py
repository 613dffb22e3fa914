"""`SubsetGibbs` and the other discrete moves against enumeration."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy import special, stats

from tests.gibbs.support import assert_frequencies, assert_mean, draws


def test_exactly_3_of_10_visits_all_states_equally(any_host):
    h = any_host

    def model():
        with h.plate("rows", 100):
            h.sample("gamma", h.ed.TruncatedBernoulli(logits=h.xp.zeros(10), exactly=3))

    gamma = draws(h, h.ed.SubsetGibbs(model), warmup=0, samples=100)["gamma"]
    allowed = np.array([bin(state).count("1") == 3 for state in range(1024)])
    assert_frequencies(gamma.astype(int) @ 2 ** np.arange(10), allowed / 120)


def test_a_factorising_likelihood_is_drawn_exactly_with_masks_and_bounds_by_row(host):
    h, logits, y = host, np.array([-1.0, 0.5, 2.0, 0.0]), np.array([1.2, -0.4, 0.1, 0.9])
    active, most = np.array([[True] * 4, [True, False, True, True]]), np.array([2, 1])

    def model():
        with h.plate("copies", 500), h.plate("rows", 2, dim=-2):
            law = h.ed.TruncatedBernoulli(
                logits=h.array(logits),
                at_most=h.array(most[:, None]),
                active=h.array(active[:, None]),
            )
            gamma = h.sample("gamma", law)
            h.sample("y", h.dist.Normal(gamma * 1.0, 1.0).to_event(1), obs=h.array(y))

    gamma = draws(h, h.ed.SubsetGibbs(model), warmup=0, samples=20)["gamma"].astype(int)
    states = np.array(list(product([0, 1], repeat=4)))
    for row in range(2):
        possible = (states.sum(axis=1) <= most[row]) & (states <= active[row]).all(axis=1)
        weights = possible * np.exp(states @ (logits + y - 0.5))
        assert_frequencies(gamma[:, row] @ [8, 4, 2, 1], weights / weights.sum())


@pytest.mark.slow_in("numpyro")
def test_the_normaliser_of_the_bounds_reaches_their_parameter(host):
    h = host

    def model():
        pi = h.sample("pi", h.dist.Uniform(0.0, 1.0))
        h.sample("gamma", h.ed.TruncatedBernoulli(pi * h.xp.ones(100), at_most=5))

    samples = 10_000 if h.name == "numpyro" else 500
    assert_mean(draws(h, h.ed.AutoGibbs(model), warmup=50, samples=samples)["pi"], 0.5, 0.03)


@pytest.mark.slow
def test_seven_equal_effects_share_five_places(host):
    h, rng = host, np.random.default_rng(0)
    X = np.linalg.qr(rng.normal(size=(200, 100)))[0] * np.sqrt(200)
    y = X[:, :7].sum(axis=1) + 0.07 * rng.normal(size=200)

    def model():
        gamma = h.sample("gamma", h.ed.TruncatedBernoulli(h.xp.full((100,), 0.05), at_most=5))
        beta = h.sample("beta", h.dist.Normal(0.0, 1.0).expand([100]).to_event(1))
        h.sample("y", h.dist.Normal(h.array(X) @ (gamma * beta), 1.0).to_event(1), obs=h.array(y))

    # The columns are orthogonal, and any set but five of the seven is e^-90 times as likely.
    sets = np.array([np.isin(range(100), chosen) for chosen in combinations(range(7), 5)])
    expected = special.softmax(sets @ (X.T @ y) ** 2 / (2 * 201)) @ sets
    samples = 10_000 if h.name == "numpyro" else 1500
    gamma = draws(h, h.ed.AutoGibbs(model), warmup=150, samples=samples)["gamma"]
    np.testing.assert_allclose(gamma.mean(axis=0), expected, atol=0.03)


@pytest.mark.slow_in("numpyro")
def test_a_support_that_depends_on_a_coin(host):
    h = host

    def model():
        with h.plate("copies", 400):
            c = h.sample("c", h.dist.Bernoulli(0.5))
            if h.name == "numpyro":
                h.sample("u", h.dist.TruncatedNormal(4.0, 1.0, high=3.0 + 2 * c))
            else:
                h.sample("u", h.dist.Uniform(0.0, 3.0 + 2 * c))

    found = draws(h, h.ed.AutoGibbs(model), warmup=50, samples=100)
    assert_mean(found["c"].mean(axis=0), 0.5, most_error=0.01)
    assert (found["u"] <= 3 + 2 * found["c"]).all()


def test_unbounded_counts_start_without_help_and_have_the_right_law(host):
    h, seen = host, np.random.default_rng(0).poisson(9.0, 300)

    def model():
        with h.plate("sites", len(seen)):
            total = h.sample("total", h.dist.Poisson(12.0))
            h.sample("seen", h.dist.Binomial(total, 0.75), obs=h.array(seen * 1.0))

    missed = draws(h, h.ed.AutoGibbs(model), warmup=50, samples=100)["total"][::10] - seen
    expected = np.append(stats.poisson(3).pmf(range(9)), stats.poisson(3).sf(8))
    assert_frequencies(np.minimum(missed, 9).astype(int), expected)


@pytest.mark.slow_in("numpyro")
def test_a_gated_coefficient_keeps_the_mass_that_underflows(single_host):
    h = single_host

    def model():
        with h.plate("effects", 50):
            on, size = (
                h.sample("on", h.dist.Bernoulli(0.3)),
                h.sample("size", h.dist.Gamma(0.02, 1.0)),
            )
            h.factor("flat", -1e-12 * on * size)

    found = draws(h, h.ed.AutoGibbs(model), warmup=50, samples=4000 if h.name == "numpyro" else 300)
    assert_mean(found["on"].mean(axis=1), 0.3, most_error=0.01)
    tiny = (found["size"] < 1e-30).mean(axis=1)
    assert_mean(tiny, stats.gamma(0.02).cdf(1e-30), most_error=0.01)
