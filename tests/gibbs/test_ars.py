"""The `ARS` kernel against exact laws."""

import numpy as np
import pytest
from scipy import special, stats

from tests.gibbs.support import assert_law, assert_mean, draws, one_sweep
from tests.hosts import HOSTS

LANES = 2000


def test_one_sweep_from_anywhere_is_an_exact_draw_on_the_real_line(any_host):
    h, xp = any_host, any_host.xp
    laws = [
        stats.norm(1e3, 10),
        stats.norm(0, 1e-5),
        stats.norm(0, 1e5),
        stats.laplace(0.3),
        stats.loggamma(0.05),
        stats.loggamma(400),
        stats.truncnorm(2, np.inf),
    ]

    def model():
        x = h.sample("x", h.dist.Normal(0.0, 1e9).expand([len(laws), LANES]).to_event(2))
        terms = [
            -0.5 * ((x[0] - 1e3) / 10) ** 2,
            -0.5 * (x[1] / 1e-5) ** 2,
            -0.5 * (x[2] / 1e5) ** 2,
            -xp.abs(x[3] - 0.3),
            0.05 * x[4] - xp.exp(x[4]),
            400 * (x[5] - 6) - 400 * xp.expm1(x[5] - np.log(400)),
            xp.where(x[6] > 2, -0.5 * x[6] ** 2, -np.inf),
        ]
        h.factor("shape", xp.sum(xp.stack(terms)))

    after = one_sweep(h, h.ed.ARS(model), {"x": np.full((len(laws), LANES), 3.0)})["x"]
    for sample, law in zip(after, laws, strict=True):
        assert_law(sample, law.cdf)


@pytest.mark.parametrize("support", ["positive", "interval"])
@pytest.mark.slow_in("numpyro")
def test_draws_are_independent_on_bounded_supports(host, support):
    h, a = host, np.repeat([0.3, 1.0, 5.0], 300)

    def model():
        with h.plate("lanes", len(a)):
            if support == "positive":
                x = h.sample("x", h.dist.Gamma(h.array(a), 1.0))
            else:
                x = h.sample("x", h.dist.Beta(h.array(a), 1.0))
            # Concave in x, but not on the unconstrained scale.
            h.factor("bump", h.xp.where(h.array(a == 1), x - 2 * (x - 0.9) ** 2, 0.0))

    mcmc = h.mcmc(h.ed.ARS(model), warmup=60, samples=40)
    x = h.numpy(mcmc.get_samples()["x"])
    if support == "positive":
        laws = [stats.gamma(0.3), stats.truncnorm(-1.8, np.inf, 0.9, 0.5), stats.gamma(5)]
    else:
        laws = [stats.beta(0.3, 1), stats.truncnorm(-2.3, -0.3, 1.15, 0.5), stats.beta(5, 1)]
    for part, law in zip(np.split(x, 3, axis=1), laws, strict=True):
        assert_law(part, law.cdf)
        assert np.mean(part[1:] == part[:-1]) < 1e-3


@pytest.mark.slow_in("numpyro")
def test_modes_and_tails_get_their_weights(host):
    h, xp = host, host.xp

    def model():
        x = h.sample("x", h.dist.Normal(0.0, 1e6).expand([2, 1000]).to_event(2))
        modes = xp.logaddexp(-0.5 * (x[0] + 3) ** 2 + np.log(0.3 / 0.7), -0.5 * (x[0] - 3) ** 2)
        h.factor("shape", xp.sum(modes) - 2 * xp.sum(xp.log1p(x[1] ** 2 / 3)))

    x = draws(h, h.ed.ARS(model), warmup=100, samples=200)["x"]
    assert_law(x[::20, 0], lambda v: 0.3 * special.ndtr(v + 3) + 0.7 * special.ndtr(v - 3))
    assert np.mean(np.diff(x[:, 0] > 0, axis=0)) > 0.1
    assert_law(x[::5, 1], stats.t(3).cdf)
    assert_mean((np.abs(x[:, 1]) > 8).T.mean(axis=1), 2 * stats.t(3).sf(8), most_error=4e-4)


@pytest.mark.slow
def test_coupled_elements_have_the_exact_posterior(host):
    h, xp, size = host, host.xp, 3
    X, y = np.array([[1.0, 0.5, 0.0], [0.3, -1.0, 0.8]]), np.array([1.0, -0.5, 0.7])

    def model():
        s = h.sample("s", h.dist.Bernoulli(0.5))
        with h.plate("plate", size):
            theta = h.sample("theta", h.dist.Normal(0.0, 1.0))
            h.sample("sums", h.dist.Normal(xp.cumulative_sum(theta), 2.0), obs=h.array(y))
            hidden = xp.where(s > 0, theta + xp.roll(theta, 1), theta)
            h.sample("hidden", h.dist.Normal(hidden, 1.0), obs=h.array(y))
        h.sample("products", h.dist.Normal(h.array(X) @ theta, 1.0).to_event(1), obs=h.array(y[:2]))

    evidence, means, data = [], [], np.concatenate([y / 2, y, y[:2]])
    for s in (0, 1):
        A = np.vstack([np.tri(size) / 2, np.eye(size) + s * np.roll(np.eye(size), 1, axis=0), X])
        evidence.append(stats.multivariate_normal(cov=A @ A.T + np.eye(8)).pdf(data))
        means.append(np.linalg.solve(A.T @ A + np.eye(size), A.T @ data))
    weights = np.array(evidence) / sum(evidence)
    kernel = h.Gibbs([(h.ed.ARS(model), ["theta"]), (h.ed.SubsetGibbs(model), None)])
    found = draws(h, kernel, warmup=50, samples=20_000 if h.name == "numpyro" else 1000)
    assert_mean(found["theta"], weights @ np.array(means), most_error=0.04)
    assert_mean(found["s"], weights[1], most_error=0.03)


@pytest.mark.slow_in("numpyro")
def test_mass_closer_to_a_bound_than_the_dtype_resolves(single_host):
    """In float32, 4 in 10 of the Gamma's draws underflow, and 1 in 10 of the Beta's round to 1."""
    h = single_host

    def model():
        with h.plate("lanes", 500):
            h.sample("rate", h.dist.Gamma(0.01, 1.0))
            h.sample("share", h.dist.Beta(0.1, 0.1))

    found = draws(h, h.ed.ARS(model), warmup=60, samples=50)
    cuts = [1e-30, 1e-10, 0.5, 1 - 2**-10, 1 - 2**-16]
    for name, law in ("rate", stats.gamma(0.01)), ("share", stats.beta(0.1, 0.1)):
        assert_mean(found[name].reshape(-1, 1) < cuts, law.cdf(cuts), most_error=0.01)


@pytest.mark.parametrize(("name", "size"), [("numpyro", 3), ("pyro", 8)], ids=["slices", "ARS"])
def test_such_mass_does_not_bias_the_shape(name, size):
    h = HOSTS[name]("float32")

    def model():
        tiny = h.sample("tiny", h.dist.Bernoulli(0.5))
        with h.plate("lanes", size):
            h.sample("share", h.dist.Beta(1.0, 0.08 - 0.04 * tiny))

    found = draws(
        h, h.ed.AutoGibbs(model), warmup=100, samples=20_000 if h.name == "numpyro" else 1500
    )
    assert_mean(found["tiny"], 0.5, most_error=0.04)


@pytest.mark.slow
def test_such_mass_does_not_bias_a_shape_of_the_same_family(single_host):
    h = single_host

    def model():
        with h.plate("lanes", 1000):
            h.sample("rate", h.dist.Gamma(h.sample("shape", h.dist.Gamma(3.0, 200.0)), 1.0))

    found = draws(h, h.ed.Gibbs([(h.ed.ARS(model), None)]), warmup=40, samples=20)
    assert_mean(found["shape"].mean(axis=0), 3 / 200, most_error=2e-4)


def test_intervals_whose_ends_are_computed(host):
    h = host

    def model(y):
        top = h.sample("top", h.dist.Uniform(y.min(), y.max()))
        h.sample("x", h.dist.Uniform(0 * top, top))

    size = 10_000 if h.name == "numpyro" else 500
    found = draws(h, h.ed.AutoGibbs(model), h.array([1.0, 2.0, 3.0]), warmup=50, samples=size)
    assert_mean(np.column_stack([found["top"], found["x"]]), [2, 1], most_error=0.06)
