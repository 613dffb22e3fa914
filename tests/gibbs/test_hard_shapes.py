"""Posteriors on which a tuned block can look healthy and be wrong: poles, ridges and many modes."""

import numpy as np
import pytest
from scipy import special, stats

from tests.calibration.errors import assert_mean
from tests.gibbs.cases import assert_moments, moments, run
from tests.hosts import HOSTS


def test_zero_inflated_poisson_regression_on_ages(single_host):
    host, rng = single_host, np.random.default_rng(0)
    age = rng.normal(50, 5, 150)
    y = rng.poisson(np.exp(0.025 * age)) * (rng.random(150) < 0.6)

    def model():
        share = host.sample("share", host.dist.Beta(1.0, 1.0))
        slope = host.sample("slope", host.dist.Normal(0.0, 2.0))
        with host.plate("people", 150):
            at_risk = host.sample("at_risk", host.dist.Bernoulli(share))
            rate = at_risk * host.xp.exp(slope * host.array(age))
            host.sample("y", host.dist.Poisson(rate), obs=host.array(1.0 * y))

    share, slope = np.linspace(0.3, 0.9, 100)[:, None], np.linspace(0.015, 0.035, 100)
    counts = stats.poisson.pmf(y, np.exp(slope[:, None] * age))
    log_weights = np.log(share[..., None] * counts + (1 - share[..., None]) * (y == 0)).sum(-1)
    draws = run(host, model, samples=1000)
    assert_moments(draws["share"], *moments(log_weights, share))
    assert_moments(draws["slope"], *moments(log_weights, slope))


@pytest.mark.slow_in("pyro")
def test_a_binomial_with_an_unknown_number_of_trials(single_host):
    host = single_host
    y = np.array([212, 190, 205, 221, 198])

    def model():
        rate = host.sample("rate", host.dist.Gamma(2.0, 0.002))
        trials = host.sample("trials", host.dist.Poisson(rate))
        chance = host.sample("chance", host.dist.Beta(4.0, 8.0))
        with host.plate("visits", 5):
            host.sample("y", host.dist.Binomial(trials, chance), obs=host.array(1.0 * y))

    n = np.arange(221, 12_000)
    log_weights = stats.nbinom.logpmf(n, 2, 0.002 / 1.002)
    log_weights += sum(special.gammaln(n + 1) - special.gammaln(n - k + 1) for k in y)
    log_weights += special.betaln(4 + y.sum(), 8 + 5 * n - y.sum())
    found = np.log(run(host, model, samples=8000)["trials"])
    assert_moments(found, *moments(log_weights, np.log(n)))


@pytest.mark.parametrize(
    ("kernel", "size"),
    [
        ("AutoGibbs", 40),
        pytest.param("AutoGibbs", 10, marks=pytest.mark.slow),
        pytest.param("ARS", 40, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow_in("pyro")
def test_independent_values_with_two_modes_each(single_host, kernel, size):
    host = single_host

    def model():
        with host.plate("values", size):
            x = host.sample("x", host.dist.Normal(0.5, 2.0))
            host.sample("y", host.dist.Normal(x**2, 0.2), obs=host.array(np.full(size, 4.0)))

    x = np.linspace(-5, 5, 20_001)
    share = moments(stats.norm.logpdf(x, 0.5, 2) + stats.norm.logpdf(4, x**2, 0.2), x > 0)[0]
    is_positive = run(host, model, kernel=getattr(host.ed, kernel)(model), samples=1000)["x"] > 0
    assert_mean(is_positive, share, 0.08)
    assert_mean(is_positive.mean(1), share, 0.02)


@pytest.mark.slow_in("numpyro")
def test_ordinal_data_as_a_count_of_cut_points(single_host):
    host = single_host
    counts = np.array([30, 50, 20])
    y = np.repeat(np.arange(3), counts)

    def model():
        low = host.sample("low", host.dist.Uniform(-2.0, 0.0))
        high = host.sample("high", host.dist.Uniform(0.0, 2.0))
        with host.plate("answers", 100):
            z = host.sample("z", host.dist.Normal(0.0, 1.0))
            passed = (z[:, None] > host.xp.stack([low, high])).sum(-1)
            host.factor("y", host.xp.where(passed == host.array(y), 0.0, -np.inf))

    low, high = np.linspace(-2, -0.001, 200)[:, None], np.linspace(0.001, 2, 200)
    below, above = special.ndtr(low), special.ndtr(-high)
    log_weights = 30 * np.log(below) + 50 * np.log(1 - below - above) + 20 * np.log(above)
    draws = run(host, model, samples=1000)
    assert_moments(draws["low"], *moments(log_weights, low))
    assert_moments(draws["high"], *moments(log_weights, high))


def test_some_shares_of_a_dirichlet_scaled_up_are_not_conjugate(host):
    def model():
        seen = host.sample("shares", host.dist.Dirichlet(host.array(np.full(4, 2.0))))[:3]
        with host.plate("rows", 4):
            host.sample("y", host.dist.Categorical(seen / seen.sum()), obs=host.array([0, 0, 1, 2]))

    assert "conjugate" not in host.ed.explain(host.ed.AutoGibbs(model))


def test_a_chain_that_is_resumed_on_another_total_moves_onto_it():
    host = HOSTS["numpyro"]("float32")

    def model(total):
        a = host.sample("a", host.dist.Poisson(4.0))
        b = host.sample("b", host.dist.Poisson(9.0))
        host.sample("total", host.dist.Delta(a + b), obs=total)

    mcmc = host.mcmc(host.ed.AutoGibbs(model), host.array(60), warmup=10, samples=1000)
    mcmc.post_warmup_state = mcmc.last_state
    mcmc.run(host.key(), host.array(20))
    draws = mcmc.get_samples()
    assert (draws["a"] + draws["b"] == 20).all()
    assert_mean(np.asarray(draws["a"]), 20 * 4 / 13, 0.2)


@pytest.mark.slow
@pytest.mark.parametrize("name", HOSTS)
@pytest.mark.parametrize("seed", range(2))
def test_abundance_and_detection_trade_off_along_a_ridge(name, seed):
    host = HOSTS[name]("float32", seed)
    rng = np.random.default_rng(0)
    y = rng.binomial(rng.poisson(200, 20), 0.3, (3, 20))

    def model():
        log_rate = host.sample("log_rate", host.dist.Normal(4.0, 2.0))
        logit = host.sample("logit", host.dist.Normal(0.0, 1.0))
        with host.plate("sites", 20):
            count = host.sample("count", host.dist.Poisson(host.xp.exp(log_rate)))
            with host.plate("visits", 3):
                host.sample("y", host.dist.Binomial(count, logits=logit), obs=host.array(1.0 * y))

    logit = np.linspace(-4, 2, 40)[:, None]
    chance = special.expit(logit)
    log_rate = np.log(y.mean() / chance) + np.linspace(-0.12, 0.12, 25)
    log_weights = stats.norm.logpdf(log_rate, 4, 2) - logit**2 / 2
    for k, rates in enumerate(np.exp(log_rate)):
        counts = np.arange(int(0.6 * rates[0]), int(1.4 * rates[-1]))[:, None]
        seen = stats.binom.pmf(y[:, None], counts, chance[k]).prod(0)
        log_weights[k] += np.log(stats.poisson.pmf(counts, rates).T @ seen + 1e-300).sum(1)
    draws = run(host, model, samples=5000)
    assert_moments(draws["log_rate"], *moments(log_weights, log_rate), effective_size=200)
    assert_moments(draws["logit"], *moments(log_weights, logit), effective_size=200)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_mallard_counts_are_found_from_a_start_far_up_their_ridge(seed):
    from benchmarks import zoo

    host = HOSTS["numpyro"]("float32", seed)
    kernel = host.ed.AutoGibbs(zoo.models.n_mixture)
    mcmc = host.mcmc(kernel, warmup=0, samples=1000, **zoo.load(host, "n_mixture"))
    mean, sd, _ = zoo.REFERENCES["n_mixture"]["moments"]["total"]
    assert abs(mcmc.get_samples()["total"].mean() - mean) < sd / 3
