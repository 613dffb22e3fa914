"""Ordinary models on which a sampler can go wrong with no error, against independent answers."""

import numpy as np
import pytest
from scipy import special, stats

from exactdraw.model import start
from exactdraw.model.conditionals import Conditionals
from exactdraw.model.elements import Elements
from exactdraw.model.verification import Probe
from tests.calibration.errors import assert_mean
from tests.gibbs.cases import assert_moments, moments, run, run_together
from tests.gibbs.support import traced
from tests.hosts import HOSTS


def one_way_data(groups, seed):
    rng = np.random.default_rng(seed)
    return 5 + 0.5 * rng.normal(size=(groups, 1)) + rng.normal(size=(groups, 5))


def one_way_moments(y):
    """Of mu ~ N(0, 10) and of two scales ~ HalfNormal(2), with the effects integrated out."""
    groups, size = y.shape
    tau = np.linspace(0.005, 4.995, 500)[:, None]
    sigma = np.linspace(0.3, 3, 300)
    means = y.mean(1)
    variance = tau**2 + sigma**2 / size
    log_weights = (
        -(tau**2 + sigma**2) / 8
        - groups * (size - 1) * np.log(sigma)
        - ((y - means[:, None]) ** 2).sum() / (2 * sigma**2)
        - (groups - 1) / 2 * np.log(variance)
        - groups * means.var() / (2 * variance)
        + stats.norm.logpdf(means.mean(), 0, np.sqrt(100 + variance / groups))
    )
    precision = groups / variance + 1 / 100
    mu, between = moments(log_weights, means.sum() / variance / precision)
    within = moments(log_weights, 1 / precision)[0]
    return {
        "mu": (mu, np.sqrt(between**2 + within)),
        "tau": moments(log_weights, tau),
        "sigma": moments(log_weights, sigma),
    }


REPEATS = [
    pytest.param(unit, seed, marks=pytest.mark.slow)
    for unit, seeds in [(100, 10), (1e4, 10), (1e-6, 2), (1e6, 2)]
    for seed in range(1, seeds + 1)
]


@pytest.mark.parametrize("name", HOSTS)
@pytest.mark.parametrize(("unit", "seed"), [(1e4, 0), *REPEATS])
def test_one_way_model_in_any_units(name, unit, seed):
    host = HOSTS[name]("float32", seed)
    y = one_way_data(30, seed)

    def model(group, y):
        mu = host.sample("mu", host.dist.Normal(0.0, 10.0 * unit))
        tau = host.sample("tau", host.dist.HalfNormal(2.0 * unit))
        sigma = host.sample("sigma", host.dist.HalfNormal(2.0 * unit))
        with host.plate("groups", 30):
            theta = host.sample("theta", host.dist.Normal(mu, tau))
        with host.plate("rows", 150):
            host.sample("y", host.dist.Normal(theta[group], sigma), obs=y)

    draws = run(host, model, host.array(np.arange(150) // 5), host.array(unit * y.ravel()))
    for site, expected in one_way_moments(y).items():
        assert_moments(draws[site] / unit, *expected)


VALUES = np.random.default_rng(0).normal(2, 0.9, 40)
SEEN = np.arange(40) % 4 != 2
GROUPS = one_way_data(12, 1)
KEPT = np.arange(12) % 3 != 1


def hidden_values(host):
    level = host.sample("level", host.dist.Normal(0.0, 10.0))
    noise = host.sample("noise", host.dist.HalfNormal(5.0))
    with host.plate("values", 40):
        values = host.array(np.where(SEEN, VALUES, -99.0))
        host.sample("x", host.dist.Normal(level, noise), obs=values, obs_mask=host.array(SEEN))


def masked_groups(host):
    mu = host.sample("mu", host.dist.Normal(0.0, 10.0))
    tau = host.sample("tau", host.dist.HalfNormal(2.0))
    sigma = host.sample("sigma", host.dist.HalfNormal(2.0))
    with host.plate("groups", 12), host.handlers.mask(mask=host.array(KEPT)):
        theta = host.sample("theta", host.dist.Normal(mu, tau))
        with host.plate("rows", 5):
            y = host.array(np.where(KEPT, GROUPS.T, -99.0))
            host.sample("y", host.dist.Normal(theta, sigma), obs=y)


@pytest.mark.parametrize("name", HOSTS)
def test_values_hidden_by_obs_mask_say_nothing(name):
    draws = run_together(name, hidden_values, masked_groups)
    level = np.linspace(0, 4, 300)[:, None]
    noise = np.linspace(0.3, 3, 300)
    likelihood = stats.norm.logpdf(VALUES[SEEN, None, None], level, noise).sum(0)
    log_weights = likelihood - level**2 / 200 - noise**2 / 50
    mean, sd = moments(log_weights, level)
    assert_moments(draws["level"], mean, sd)
    assert_moments(draws["noise"], *moments(log_weights, noise))
    predictive_sd = np.sqrt(sd**2 + moments(log_weights, noise**2)[0])
    assert_moments(draws["x_unobserved"][:, ~SEEN], mean, predictive_sd)
    assert np.isfinite(draws["x_unobserved"]).all()


@pytest.mark.parametrize("name", HOSTS)
def test_masked_groups_say_nothing(name):
    draws = run_together(name, hidden_values, masked_groups)
    for site, expected in one_way_moments(GROUPS[KEPT]).items():
        assert_moments(draws[site], *expected)
    assert np.isfinite(draws["theta"]).all()


@pytest.mark.slow
def test_groups_of_100_000_rows(single_host):
    host = single_host
    group = np.arange(600_000) // 100_000
    y = np.random.default_rng(0).random(600_000) < special.expit(np.linspace(-2, 1, 6))[group]

    def model(group, y):
        with host.plate("groups", 6):
            t = host.sample("t", host.dist.Normal(0.0, 2.0))
        with host.plate("rows", len(y)):
            host.sample("y", host.dist.Bernoulli(logits=t[group]), obs=y)

    mcmc = host.mcmc(
        host.ed.AutoGibbs(model), host.array(group), host.array(1.0 * y), warmup=100, samples=300
    )
    share = y.reshape(6, -1).mean(1)
    sd = (100_000 * share * (1 - share)) ** -0.5
    standard = (host.numpy(mcmc.get_samples()["t"]) - special.logit(share)) / sd
    assert_moments(standard, 0, 1, effective_size=50)
    assert_mean((standard**2).mean(1), 1, 0.08)


def test_conditionals_of_100_000_rows_each_are_summed_accurately(single_host):
    host = single_host
    group = np.random.default_rng(0).permutation(600_000) // 100_000
    y = np.random.default_rng(1).random(600_000) < 0.3

    def model():
        with host.plate("groups", 6):
            t = host.sample("t", host.dist.Uniform(-2.0, 2.0))
        with host.plate("rows", len(y)):
            logits = t[host.array(group)]
            host.sample("y", host.dist.Bernoulli(logits=logits), obs=host.array(1.0 * y))

    conditionals = Conditionals(Elements(traced(host, model), ["t"]))
    old, new = (host.array(np.full(6, t)) for t in (-0.84375, -0.8515625))
    context = conditionals.prepare({"t": old})
    before, after = (host.numpy(conditionals.log_densities(context | {"t": t})) for t in (old, new))
    ratios = np.diff(stats.bernoulli.logpmf(y, special.expit([[-0.84375], [-0.8515625]])), axis=0)
    np.testing.assert_allclose(after - before, np.bincount(group, ratios[0]), atol=0.02)


def neighbours(host):
    with host.plate("cells", 40):
        z = host.sample("z", host.dist.Categorical(host.array(np.full(3, 1 / 3))))
    host.factor("agreement", 1.5 * (z[1:] == z[:-1]).sum())


SIGNALS = np.array([0, 0.5, 1, 2, 3, 4])


def slab_with_event_axis(host):
    dist = host.dist
    on = host.sample("on", dist.Bernoulli(host.array(np.full(6, 0.3))).to_event(1))
    standard = dist.Normal(host.array(np.zeros(6)), 1.0).to_event(1)
    doubled = dist.TransformedDistribution(standard, [dist.transforms.AffineTransform(0.0, 2.0)])
    slab = host.sample("slab", doubled)
    host.sample("signal", dist.Normal(on * slab, 1.0).to_event(1), obs=host.array(SIGNALS))


def class_scores(classes):
    """For each of 50 labels, one class that stands out among others in no order."""
    rng = np.random.default_rng(classes)
    scores = rng.normal(size=(50, classes))
    scores[np.arange(50), rng.integers(classes, size=50)] = 10.3
    return scores


def many_classes(host):
    for classes in (257, 1000):
        prior = host.dist.Categorical(logits=host.array(np.zeros(classes)))
        with host.plate(f"items_{classes}", 50):
            label = host.sample(f"label_{classes}", prior)
            scores = host.array(class_scores(classes))[host.array(np.arange(50)), label]
            host.factor(f"score_{classes}", scores)


DISCRETE = neighbours, slab_with_event_axis, many_classes


@pytest.mark.parametrize("name", HOSTS)
def test_factor_that_counts_equal_neighbours(name):
    z = run_together(name, *DISCRETE)["z"]
    assert_mean((z[:, 1:] == z[:, :-1]).mean(1), np.exp(1.5) / (np.exp(1.5) + 2), 0.005)


@pytest.mark.parametrize("name", HOSTS)
def test_coins_gate_a_slab_with_an_event_axis(name):
    on = 0.3 * stats.norm.pdf(SIGNALS, 0, np.sqrt(5))
    off = 0.7 * stats.norm.pdf(SIGNALS)
    assert_mean(run_together(name, *DISCRETE)["on"], on / (on + off), 0.03)


@pytest.mark.parametrize("name", HOSTS)
@pytest.mark.parametrize("classes", [257, 1000])
def test_labels_among_many_unordered_classes(name, classes):
    labels = run_together(name, *DISCRETE)[f"label_{classes}"]
    probs = special.softmax(class_scores(classes), axis=1)
    assert_mean((labels == probs.argmax(1)).mean(1), probs.max(1).mean(), 0.003)


ANGLES = np.array([1.9, 2.1, 2.0])


def directions(host):
    with host.plate("birds", 10):
        heading = host.sample("heading", host.dist.VonMises(1.0, 2.0))
        with host.plate("sightings", 3):
            angles = host.array(np.tile(ANGLES[:, None], 10))
            host.sample("angle", host.dist.VonMises(heading, 1.0), obs=angles)


def sparse_weights(host):
    w = host.sample("w", host.dist.Dirichlet(host.array(np.full(5, 0.1))))
    with host.plate("labels", 3):
        host.sample("label", host.dist.Categorical(w))


@pytest.mark.parametrize("name", HOSTS)
def test_periodic_density(name):
    heading = run_together(name, directions, sparse_weights)["heading"]
    resultant = 2 * np.exp(1j) + np.exp(1j * ANGLES).sum()
    length = special.i1(abs(resultant)) / special.i0(abs(resultant))
    assert np.abs(heading).max() < 100
    assert_mean(np.sin(heading - np.angle(resultant)).mean(1), 0, 0.01)
    assert_mean(np.cos(heading - np.angle(resultant)).mean(1), length, 0.005)


@pytest.mark.parametrize("name", HOSTS)
def test_sparse_dirichlet_keeps_every_component(name):
    w = run_together(name, directions, sparse_weights)["w"]
    assert_mean(w, 0.2, 0.02)
    assert_mean(w < 1e-6, stats.beta.cdf(1e-6, 0.1, 0.4), 0.025)


@pytest.mark.slow_in("numpyro")
def test_dirichlet_mass_beyond_the_reach_of_the_dtype(single_host):
    host = single_host
    counts = np.array([[40, 9, 0], [22, 30, 0], [35, 4, 0], [12, 20, 0], [50, 11, 0], [18, 25, 0]])
    # Pyro takes one bound on the totals, and reads each total off the counts.
    totals = 61 if host.name == "pyro" else counts.sum(1)

    def model():
        g = host.sample("g", host.dist.Gamma(host.array(np.ones(3)), 0.3).to_event(1))
        with host.plate("rows", 6):
            p = host.sample("p", host.dist.Dirichlet(g))
            host.sample("counts", host.dist.Multinomial(totals, p), obs=host.array(1.0 * counts))

    axes = np.geomspace(0.05, 60, 60), np.geomspace(0.05, 60, 60), np.geomspace(1e-6, 5, 80)
    g = np.stack(np.meshgrid(*axes), -1)
    log_weights = (np.log(g) - 0.3 * g).sum(-1)
    for row in counts:
        log_weights += stats.dirichlet_multinomial.logpmf(row, g, row.sum())
    expected = np.array([moments(log_weights, g[..., k]) for k in range(3)])
    assert expected[2, 0] == pytest.approx(0.0726, abs=2e-4)
    assert_moments(run(host, model, samples=3000)["g"], *expected.T)


@pytest.mark.slow_in("pyro")
def test_nuts_block_sees_beta_mass_beyond_the_reach_of_the_dtype(single_host):
    host = single_host

    def model():
        a = host.sample("a", host.dist.LogNormal(-2.0, 0.5))
        with host.plate("units", 20):
            host.sample("b", host.dist.Beta(a, a))

    kernel = host.ed.Gibbs([(host.ed.ARS(model), ["b"]), (host.NUTS(model), ["a"])])
    a = run(host, model, kernel=kernel, samples=3000)["a"]
    assert_moments(np.log(a), -2, 0.5, effective_size=100)


@pytest.mark.slow_in("pyro")
def test_invalid_parameter_has_no_density(single_host):
    host = single_host

    def model():
        p = host.sample("p", host.dist.Normal(0.5, 1.0))
        host.sample("successes", host.dist.Binomial(20, p), obs=host.array(20.0))
        rate = host.sample("rate", host.dist.Normal(1.0, 2.0))
        host.sample("events", host.dist.Poisson(rate), obs=host.array(0.0))

    draws = run(host, model, samples=3000)
    p = np.linspace(0.00005, 0.99995, 10_000)
    assert_moments(draws["p"], *moments(20 * np.log(p) - (p - 0.5) ** 2 / 2, p))
    # The likelihood exp(-rate) moves the normal's centre from 1 to 1 - 4.
    rate = stats.truncnorm(1.5, np.inf, -3, 2)
    assert_moments(draws["rate"], rate.mean(), rate.std())
    assert draws["p"].max() <= 1
    assert draws["rate"].min() >= 0


@pytest.mark.slow_in("pyro")
def test_log_concave_likelihood(single_host):
    host = single_host
    waits = np.random.default_rng(0).gamma(3, 0.5, 30)

    def log_gamma(x, shape, rate):
        return (shape - 1) * host.xp.log(x) - rate * x

    def model(waits):
        shape = host.sample("shape", host.dist.Uniform(1, 10))
        with host.plate("data", len(waits)):
            host.sample("wait", host.ed.LogConcave(log_gamma, shape, 2.0, low=0.0), obs=waits)

    data = waits if host.name == "numpyro" else host.array(waits)
    mcmc = host.mcmc(host.ed.AutoGibbs(model), data, warmup=100, samples=400)
    shape = np.linspace(1, 10, 2000)
    expected = moments(stats.gamma.logpdf(waits[:, None], shape, scale=0.5).sum(0), shape)
    assert_moments(host.numpy(mcmc.get_samples()["shape"]), *expected, effective_size=50)


@pytest.mark.slow_in("pyro")
def test_cyclic_chain_with_forbidden_transitions(single_host):
    host = single_host
    matrix = 0.7 * np.eye(3) + 0.3 * np.roll(np.eye(3), 1, axis=1)
    rng = np.random.default_rng(0)
    y = np.cumsum(rng.random(120) < 0.3) % 3 + rng.normal(0, 0.8, 120)
    with np.errstate(divide="ignore"):
        logits = host.array(np.log(matrix))

    def step(state, value, suffix=""):
        state = host.sample(f"z{suffix}", host.dist.Categorical(logits=logits[state]))
        host.sample(f"y{suffix}", host.dist.Normal(1.0 * state, 0.8), obs=value)
        return state, None

    def model(y):
        state = host.array(0)
        if host.name == "numpyro":
            from numpyro.contrib.control_flow import scan

            scan(step, state, y)
        else:
            for t, value in enumerate(y):
                state, _ = step(state, value, t)

    likelihood = stats.norm.pdf(y[:, None], np.arange(3), 0.8)
    forward = [matrix[0] * likelihood[0]]
    backward = [np.ones(3)]
    for t in range(1, 120):
        forward.append(forward[-1] @ matrix * likelihood[t])
        backward.append(matrix @ (backward[-1] * likelihood[-t]))
    smoothed = np.array(forward) * backward[::-1]

    draws = run(host, model, host.array(y), samples=1000)
    z = draws["z"] if "z" in draws else np.stack([draws[f"z{t}"] for t in range(120)], 1)
    z = z.astype(int)
    assert matrix[z[:, :-1], z[:, 1:]].all()
    assert_mean(z[..., None] == np.arange(3), smoothed / smoothed.sum(1, keepdims=True), 0.04)


@pytest.mark.slow_in("pyro")
def test_uniforms_ordered_by_a_factor(single_host):
    host = single_host

    def model():
        with host.plate("points", 8):
            x = host.sample("x", host.dist.Uniform(0.0, 1.0))
        host.factor("order", host.xp.where((x[1:] > x[:-1]).all(), 0.0, -np.inf))

    x = run(host, model, samples=3000)["x"]
    order_statistics = stats.beta(np.arange(1, 9), np.arange(8, 0, -1))
    assert (np.diff(x) > 0).all()
    assert_moments(x, order_statistics.mean(), order_statistics.std(), effective_size=80)


def test_the_search_for_a_start_leaves_real_sites_near_their_priors(single_host):
    host = single_host

    def model():
        with host.plate("sites", 200):
            logit = host.sample("logit", host.dist.Normal(0.0, 1.0))
            count = host.sample("count", host.dist.Poisson(2.0))
            seen = host.array(np.full(200, 40.0))
            host.sample("seen", host.dist.Binomial(count, logits=logit), obs=seen)

    key = host.key() if host.name == "numpyro" else None
    (found,) = start.search(Probe(traced(host, model)), key, {})
    assert host.numpy(found["count"]).min() >= 40
    assert np.abs(host.numpy(found["logit"])).max() < 5
