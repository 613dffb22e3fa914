"""Variable selection against the enumeration of all models."""

import runpy
import shutil
from functools import partial
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest
from numpyro.contrib.control_flow import scan
from scipy import optimize, special, stats

from tests.calibration.errors import assert_mean

slow = pytest.mark.slow


def run(host, kernel, *args, warmup, samples):
    found = host.mcmc(kernel, *args, warmup=warmup, samples=samples).get_samples()
    return {name: host.numpy(x) for name, x in found.items()}


def all_states(size):
    return np.array(list(product([0, 1], repeat=size)))


def normal_evidence(X, y, states, slab=1.0, noise=1.0):
    """The log density of y under each model, with its coefficients integrated out."""
    covariances = ((X * s * slab**2) @ X.T + noise**2 * np.eye(len(y)) for s in states)
    return np.array([stats.multivariate_normal(cov=c).logpdf(y) for c in covariances])


def assert_copies_agree(draws, expected, most_error, slack=1e-3):
    """Independent chains, along the second axis, have these means to within their own spread."""
    means = draws.mean(axis=0)
    error = means.std(axis=0, ddof=1) / np.sqrt(len(means))
    assert error.max() < most_error
    np.testing.assert_array_less(np.abs(means.mean(axis=0) - expected), 4.5 * error + slack)


@slow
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


@slow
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


def subsets(size, most):
    return np.array(
        [np.isin(range(size), c) for k in range(most + 1) for c in combinations(range(size), k)]
    )


def assert_inclusion(on, expected):
    """Within 4.5 standard errors of batch means, which are small enough to matter."""
    assert_copies_agree(on.reshape(25, -1, on.shape[-1]).swapaxes(0, 1), expected, 0.02)


def select(h, model, samples, kernel="AutoGibbs"):
    kernel = getattr(h.ed, kernel)(model)
    assert "gated linear predictor" in h.ed.explain(kernel)
    return run(h, kernel, warmup=100, samples=samples * (4 if h.name == "numpyro" else 1))


def vector(h, name, law, size):
    return h.sample(name, law.expand([size]).to_event(1))


@slow
def test_duplicates_far_from_centred_in_large_units_under_a_binding_cap(single_host):
    h, rng = single_host, np.random.default_rng(0)
    x = rng.normal(size=(40, 9))
    X = np.column_stack([x[:, 0], x[:, 0], x[:, 2], 0.05 * x[:, 3] - x[:, 2], x[:, 4:]])
    X = (X * 300 + 2000) * np.where(np.arange(9) == 5, 1e-3, 1)
    y = 50 + 3 * x[:, 0] + x[:, 2] + 0.4 * x[:, 7] + rng.normal(size=40)

    def model():
        on = h.sample("on", h.ed.TruncatedBernoulli(h.xp.full((9,), 0.7), at_most=4))
        beta = vector(h, "beta", h.dist.Normal(0.0, 0.5), 9)
        mean = h.sample("intercept", h.dist.Normal(0.0, 100.0)) + h.array(X) @ (on * beta)
        noise = h.sample("noise", h.dist.HalfNormal(2.0))
        h.sample("y", h.dist.Normal(mean, noise).to_event(1), obs=h.array(y))

    states, noises = subsets(9, 4), np.linspace(0.3, 5, 200)
    table = []
    for state in states:
        axes, lengths, _ = np.linalg.svd(np.column_stack([0.5 * X[:, state], np.full(40, 100)]))
        spreads = np.hypot(np.pad(lengths, (0, 40 - len(lengths))), noises[:, None])
        table.append(stats.norm.logpdf(y @ axes, 0, spreads).sum(axis=1) - noises**2 / 8)
    posterior = special.softmax(table + states.sum(axis=1, keepdims=True) * special.logit(0.7))
    found = select(h, model, 1500)
    assert_inclusion(found["on"], posterior.sum(axis=1) @ states)
    assert_inclusion(found["noise"][:, None], posterior.sum(axis=0) @ noises)


@slow
@pytest.mark.parametrize("centred", [True, False])
def test_more_columns_on_than_there_are_slots_with_an_unknown_share_and_slab(host, centred):
    h, rng = host, np.random.default_rng(2)
    X = np.linalg.qr(rng.normal(size=(60, 50)))[0]
    y = X @ (rng.normal(0, 4, 50) * (np.arange(50) < 28)) + rng.normal(size=60)

    def model():
        share = h.sample("share", h.dist.Beta(2.0, 3.0))
        scale = h.sample("scale", h.dist.LogNormal(1.0, 0.5))
        with h.plate("columns", 50):
            on = h.sample("on", h.dist.Bernoulli(share))
            beta = h.sample("beta", h.dist.Normal(0.0, scale if centred else 1.0))
        mean = (h.array(X) * on) @ (beta if centred else scale * beta)
        h.sample("y", h.dist.Normal(mean, 1.0).to_event(1), obs=h.array(y))

    share, scale = np.meshgrid(np.linspace(0.005, 0.995, 100), np.linspace(1, 12, 150))
    share, scale = share.reshape(-1, 1), scale.reshape(-1, 1)
    slab = share * stats.norm.pdf(y @ X, 0, np.hypot(1, scale))
    either = slab + (1 - share) * stats.norm.pdf(y @ X)
    prior = stats.beta.logpdf(share, 2, 3) + stats.lognorm.logpdf(scale, 0.5, scale=np.e)
    posterior = special.softmax(np.log(either).sum(axis=1) + prior[:, 0])
    found = select(h, model, 2500)
    strong = (posterior @ (slab / either)) > 0.95
    assert_inclusion(found["on"][:, ~strong], (posterior @ (slab / either))[~strong])
    shared = np.column_stack([found["share"], np.log(found["scale"]), found["on"].mean(axis=1)])
    expected = np.column_stack([share, np.log(scale), (slab / either).mean(axis=1)])
    assert_inclusion(shared, posterior @ expected)


@slow
def test_far_more_columns_than_rows(any_host):
    h, rng = any_host, np.random.default_rng(3)
    X = np.repeat(rng.normal(size=(15, 200)), 4, axis=1) + 0.05 * rng.normal(size=(15, 800))
    y = 1.2 * X[:, 0] + 0.8 * X[:, 400] + 0.5 * rng.normal(size=15)

    def model():
        on = h.sample("on", h.ed.TruncatedBernoulli(logits=h.xp.zeros(800), exactly=2))
        beta = vector(h, "beta", h.dist.Normal(0.0, 1e3), 800)
        mean = h.array(X) @ h.xp.where(on == 1, beta, 0.0)
        h.sample("y", h.dist.Normal(mean, 500.0).to_event(1), obs=h.array(1e3 * y))

    gram, slope = 4 * X.T @ X + np.eye(800), 4 * y @ X
    own = np.diag(gram)
    determinant = np.outer(own, own) - gram**2 + np.eye(800)
    squares = np.outer(slope**2, own) + np.outer(own, slope**2) - 2 * gram * np.outer(slope, slope)
    table = (squares / determinant - np.log(determinant)) / 2
    np.fill_diagonal(table, -np.inf)
    expected = 2 * special.softmax(table).sum(axis=1)
    on = select(h, model, 2000, "SubsetGibbs")["on"]
    assert_inclusion(on[:, expected > 0.02], expected[expected > 0.02])
    np.testing.assert_allclose(on.mean(axis=0), expected, atol=0.02)


def log_integral(log_density, size, rng):
    """By importance sampling around the mode."""
    mode = np.zeros(size)
    for _ in range(3):  # BFGS may stop early on the way from so far off.
        mode = optimize.minimize(lambda x: -log_density(x), mode).x
    steps = 1e-3 * np.eye(size)
    corners = product([1, -1], repeat=2)
    hessian = sum(a * b * log_density(mode + a * steps + b * steps[:, None]) for a, b in corners)
    proposal = stats.multivariate_t(mode, np.linalg.inv(-hessian / 4e-6), df=4, seed=rng)
    points = proposal.rvs(10_000)
    return special.logsumexp(log_density(points) - proposal.logpdf(points))


# Each as the host's law, a draw, and a log likelihood up to a constant, given the predictor x.
LIKELIHOODS = {
    "logistic": (
        lambda h, x: h.dist.Bernoulli(logits=x),
        lambda rng, x: rng.binomial(1, special.expit(x)),
        lambda y, x: y * x - np.logaddexp(0, x),
    ),
    "binomial": (
        lambda h, x: h.dist.Binomial(5, logits=x),
        lambda rng, x: rng.binomial(5, special.expit(x)),
        lambda y, x: y * x - 5 * np.logaddexp(0, x),
    ),
    "poisson": (
        lambda h, x: h.dist.Poisson(h.xp.exp(x)),
        lambda rng, x: rng.poisson(np.exp(x + 2.5)),
        lambda y, x: y * x - np.exp(np.minimum(x, 30)),
    ),
    "negative binomial": (
        lambda h, x: h.dist.GammaPoisson(h.xp.ones(1) * 3, 3 * h.xp.exp(-x)),
        lambda rng, x: rng.negative_binomial(3, 3 / (3 + np.exp(x + 2.5))),
        lambda y, x: y * x - (y + 3) * np.logaddexp(np.log(3), x),
    ),
}


@slow
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_other_data_and_a_heavy_tailed_slab_with_bounds_by_group(single_host, name):
    h, rng = single_host, np.random.default_rng(4)
    likelihood, simulate, log_likelihood = LIKELIHOODS[name]
    X = rng.normal(size=(25, 5))
    X[:, 1] = 0.1 * X[:, 1] - X[:, 0]
    y = simulate(rng, 0.5 + 1.5 * X[:, 0] + 0.3 * X[:, 2])
    groups, low, high = np.array([0, 0, 1, 1, 1]), np.array([0, 1]), np.array([2, 2])

    def model():
        bounds = {"at_least": h.array(low), "at_most": h.array(high), "groups": groups}
        on = h.sample("on", h.ed.TruncatedBernoulli(h.xp.full((5,), 0.4), **bounds))
        beta = vector(h, "beta", h.dist.StudentT(3.0, 0.0, 1.0), 5)
        x = h.sample("intercept", h.dist.Normal(0.0, 3.0)) + (on * beta) @ h.array(X.T)
        h.sample("y", likelihood(h, x).to_event(1), obs=h.array(y * 1.0))

    def log_density(state, x):
        fit = log_likelihood(y, x[..., :1] + x[..., 1:] @ X[:, state].T)
        slab = np.log(2 / np.pi / 3**0.5 / (1 + x[..., 1:] ** 2 / 3) ** 2)
        prior = slab.sum(axis=-1) - x[..., 0] ** 2 / 18
        return fit.sum(axis=-1) + prior + state.sum() * special.logit(0.4)

    states = np.array([s for s in subsets(5, 4) if 1 <= s[2:].sum() <= 2])
    evidence = [log_integral(partial(log_density, s), s.sum() + 1, rng) for s in states]
    on = select(h, model, 1000, "SubsetGibbs")["on"]
    expected = special.softmax(evidence) @ states
    # The reference has an error of its own.
    assert_copies_agree(on.reshape(25, -1, 5).swapaxes(0, 1), expected, 0.025, slack=0.005)


@pytest.mark.parametrize(
    ("single_host", "prior"),
    [
        ("numpyro", "scan"),
        ("pyro", "steps"),
        *(
            pytest.param(name, prior, marks=slow)
            for name in ("numpyro", "pyro")
            for prior in ("multivariate", "uniform")
        ),
    ],
    indirect=["single_host"],
)
@pytest.mark.slow_in("pyro")
def test_priors_of_the_coefficients_that_are_always_in(single_host, prior):
    """A random walk beside an intercept, with duplicate columns that are far from centred."""
    h, rng = single_host, np.random.default_rng(6)
    time = np.arange(30) % 5
    X = 100 + rng.normal(size=(30, 9)) + np.sin(time)[:, None]
    X[:, 1] = X[:, 0]
    y = 0.6 * X[:, 0] + 0.4 * X[:, 2] + rng.normal(size=30)
    covariance = 0.04 * (1 + np.minimum.outer(np.arange(5), np.arange(5)))

    def step(last, _):
        return (h.sample("walk", h.dist.Normal(last, 0.2)),) * 2

    def model():
        on = h.sample("on", h.ed.TruncatedBernoulli(h.xp.full((9,), 0.3), at_most=3))
        mean = h.array(X) @ (on * vector(h, "beta", h.dist.Normal(0.0, 1.0), 9))
        law = h.dist.Uniform(-2e3, 2e3) if prior == "uniform" else h.dist.Normal(0.0, 1e3)
        mean = mean + h.sample("intercept", law)
        if prior == "scan":
            walk = scan(step, 0.0, None, length=5)[1]
        elif prior == "steps":
            walk = h.xp.cumulative_sum(vector(h, "steps", h.dist.Normal(0.0, 0.2), 5))
        else:
            walk = h.sample("walk", h.dist.MultivariateNormal(h.xp.zeros(5), h.array(covariance)))
        h.sample("y", h.dist.Normal(mean + walk[time], 1.0).to_event(1), obs=h.array(y))

    states = subsets(9, 3)
    rest = np.eye(30) + 1e6 + covariance[time][:, time]
    evidence = [stats.multivariate_normal(cov=rest + (X * s) @ X.T).logpdf(y) for s in states]
    posterior = special.softmax(evidence + states.sum(axis=1) * special.logit(0.3))
    samples = 1200 if prior in ("scan", "steps") else 2500
    assert_inclusion(select(h, model, samples)["on"], posterior @ states)


@slow
def test_a_uniform_prior_whose_bound_binds(single_host):
    h, rng = single_host, np.random.default_rng(7)
    X = rng.normal(size=(20, 9))
    y = -1.5 + 0.7 * X[:, 0] + rng.normal(size=20)

    def model():
        on = vector(h, "on", h.dist.Bernoulli(0.3), 9)
        mean = h.array(X) @ (on * vector(h, "beta", h.dist.Normal(0.0, 1.0), 9))
        mean = mean + h.sample("intercept", h.dist.Uniform(0.0, 5.0))
        h.sample("y", h.dist.Normal(mean, 1.0).to_event(1), obs=h.array(y))

    states, levels = all_states(9), np.linspace(0.0025, 1, 200)
    laws = (stats.multivariate_normal(cov=np.eye(20) + (X * s) @ X.T) for s in states)
    table = np.array([law.logpdf(y - levels[:, None]) for law in laws])
    posterior = special.softmax(table + states.sum(axis=1, keepdims=True) * special.logit(0.3))
    found = select(h, model, 2000)
    assert found["intercept"].min() > 0
    assert_inclusion(found["on"], posterior.sum(axis=1) @ states)
    assert_inclusion(found["intercept"][:, None], posterior.sum(axis=0) @ levels)


@pytest.mark.slow_in("numpyro")
def test_separated_data_reach_the_tail_of_a_cauchy_slab(single_host):
    h, rng = single_host, np.random.default_rng(0)
    X = rng.normal(size=(30, 3))
    X[:, 1] = X[:, 0] + 0.05 * X[:, 1]
    y = 1.0 * (X[:, 0] > 0)

    def model():
        on = h.sample("on", h.ed.TruncatedBernoulli(h.xp.full((3,), 0.5), exactly=1))
        logits = h.array(X) @ (on * vector(h, "beta", h.dist.Cauchy(0.0, 2.5), 3))
        h.sample("y", h.dist.Bernoulli(logits=logits).to_event(1), obs=h.array(y))

    sizes = stats.cauchy(0, 2.5).ppf((np.arange(20_000) + 0.5) / 20_000)
    signed = (2 * y[:, None] - 1) * X
    posterior = special.softmax(special.log_expit(signed[..., None] * sizes).sum(axis=0))
    found = select(h, model, 600, "SubsetGibbs")
    is_far = (found["on"] * found["beta"]).sum(axis=1) > 50
    assert_mean(found["on"], posterior.sum(axis=1), 0.07)
    assert_mean(is_far, posterior[:, sizes > 50].sum(), 0.07)


@slow
def test_a_share_with_a_traced_prior(numpyro_host):
    h = numpyro_host
    X = np.random.default_rng(0).normal(size=(7, 12))

    def model(tails):
        on = vector(h, "on", h.dist.Bernoulli(h.sample("share", h.dist.Beta(1.0, tails))), 12)
        mean = X @ (on * vector(h, "beta", h.dist.Normal(0.0, 1e-3), 12))
        h.sample("y", h.dist.Normal(mean, 1.0).to_event(1), obs=np.zeros(7))

    def shares(key, tails):
        settings = {"num_warmup": 100, "num_samples": 2000, "progress_bar": False}
        mcmc = h.ppl.infer.MCMC(h.ed.AutoGibbs(model), **settings)
        mcmc.run(key, tails)
        return mcmc.get_samples()["share"]

    assert_mean(h.jit(shares)(h.key(), 4.0), 0.2, 0.02)


@slow
def test_a_block_beside_nuts_on_the_noise(host):
    h, rng = host, np.random.default_rng(5)
    X = rng.normal(size=(12, 6))
    X[:, 1] = X[:, 0] + 0.1 * X[:, 1]
    y = 2 * X[:, 0] + rng.normal(size=12)

    def model():
        on = vector(h, "on", h.dist.Bernoulli(0.3), 6)
        mean = h.array(X) @ (on * vector(h, "beta", h.dist.Normal(0.0, 1.0), 6))
        noise = h.sample("noise", h.dist.LogNormal(0.0, 0.5))
        h.sample("y", h.dist.Normal(mean, noise).to_event(1), obs=h.array(y))

    kernel = h.ed.Gibbs([(h.ed.SubsetGibbs(model), ["on", "beta"]), (h.NUTS(model), None)])
    assert "gated linear predictor" in h.ed.explain(kernel)
    states, logs = all_states(6), np.linspace(-1.5, 1.5, 30)
    table = np.array([normal_evidence(X, y, states, noise=np.exp(x)) - 2 * x**2 for x in logs])
    posterior = special.softmax(table + states.sum(axis=1) * special.logit(0.3)).sum(axis=0)
    assert_inclusion(run(h, kernel, warmup=100, samples=2000)["on"], posterior @ states)


SPELLINGS = {
    "summed": (True, lambda xp, X, g, b, a: a + xp.sum(X * g * b, axis=-1) / 10),
    "coins last": (True, lambda xp, X, g, b, a: (X * b) @ (g * 1.0) - a),
    "intercept among the columns": (
        True,
        lambda xp, X, g, b, a: xp.concat([X[:, :1] ** 0, X], axis=1) @ xp.concat([a[None], g * b]),
    ),
    "a mean inside the gate": (False, lambda xp, X, g, b, a: X @ (g * (b + a))),
    "coins that interact": (False, lambda xp, X, g, b, a: X @ (g * g[0] * b) + a),
    "a leak": (False, lambda xp, X, g, b, a: X @ xp.where(g == 1, b, b / 100) + a),
    "a running sum": (
        False,
        lambda xp, X, g, b, a: xp.cumulative_sum(xp.tanh(X @ (g * b)), axis=0),
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_predictor_is_found_by_its_form(host, name):
    h, (is_linear, mean) = host, SPELLINGS[name]
    X = np.random.default_rng(0).normal(size=(7, 12))

    def model():
        on = vector(h, "on", h.dist.Bernoulli(0.3), 12)
        beta = vector(h, "beta", h.dist.Normal(0.0, 1.0), 12)
        found = mean(h.xp, h.array(X), on, beta, h.sample("a", h.dist.Normal(0.0, 1.0)))
        h.sample("y", h.dist.Normal(found, 1.0).to_event(1), obs=h.xp.ones(7))

    plan = h.ed.explain(h.ed.AutoGibbs(model))
    assert plan.count("gated linear predictor") == (3 if is_linear else 0)


@slow
def test_the_octane_script_runs_when_copied_out(single_host, tmp_path, monkeypatch, capsys):
    script = f"octane_{single_host.name}.py"
    (tmp_path / "data").mkdir()
    for name in script, "data/gasoline.csv":
        shutil.copy(Path(__file__).parents[2] / "examples" / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [script])
    runpy.run_path(script, run_name="__main__")
    found = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert float(found["largest gap between the chains"]) < 0.15
    assert (tmp_path / "octane.png").exists()
