"""Each kind of move, started at exact posterior draws, leaves their law unchanged, and moves."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from tests.gibbs.support import Driver, assert_law

WARMUP = 30


def hierarchy(h):
    mu = h.sample("mu", h.dist.Normal(0.0, 1.0))
    sigma = h.sample("sigma", h.dist.LogNormal(0.0, 0.5))
    with h.plate("groups", 6):
        theta = h.sample("theta", h.dist.StudentT(5.0, mu, sigma))
        h.sample("y", h.dist.Normal(theta, 0.7))


def selection(h):
    X = h.array(np.random.default_rng(0).normal(size=(4, 6)))
    probs = h.array([0.1, 0.3, 0.5, 0.7, 0.0, 0.4])
    gamma = h.sample("gamma", h.ed.TruncatedBernoulli(probs, at_least=1, at_most=3))
    beta = h.sample("beta", h.dist.Normal(0.5, 1.0).expand([6]).to_event(1))
    h.sample("y", h.dist.Normal(X @ (gamma * beta), 1.0).to_event(1))


def spike_and_slab(h):
    with h.plate("effects", 8):
        gamma = h.sample("gamma", h.dist.Bernoulli(0.3))
        beta = h.sample("beta", h.dist.HalfNormal(h.xp.where(gamma > 0, 2.0, 0.2)))
        h.sample("y", h.dist.Normal(beta, 1.0))


def discrete(h):
    with h.plate("rows", 5):
        kind = h.sample("kind", h.dist.Categorical(h.array([0.2, 0.5, 0.3])))
        size = h.sample("size", h.dist.Poisson(h.array([1.0, 4.0, 9.0])[kind]))
        with h.plate("pairs", 2):
            on = h.sample("on", h.dist.Bernoulli(0.4))
        h.sample("y", h.dist.Normal(h.xp.sqrt(size * 1.0) + on[0] * on[1], 1.0))


def coupled(h):
    weights = h.sample("weights", h.dist.Dirichlet(h.xp.ones(5) * 2))
    on = h.sample("on", h.ed.TruncatedBernoulli(logits=h.xp.zeros((3, 4)), exactly=2).to_event(1))
    h.sample("y", h.dist.Normal(3 * h.xp.sum(on * weights[:4], axis=-1), 0.5).to_event(1))


def random_walk(h):
    steps = h.sample("steps", h.dist.Gamma(0.7, 1.0).expand([5]).to_event(1))
    h.sample("y", h.dist.Cauchy(steps[1:] - steps[:-1], 0.5).to_event(1))


def large_plate(h):
    with h.plate("effects", 300):
        h.sample("y", h.dist.Normal(h.xp.tanh(h.sample("theta", h.dist.Gamma(12.0, 12.0))), 3.0))


def two_plates(h):
    with h.plate("effects", 40):
        u, e = (h.sample(name, h.dist.Logistic(0.0, 0.6)) for name in "ue")
        h.sample("y", h.dist.Normal(u + e, 0.4))


CASES = [
    (hierarchy, "AutoGibbs", {"ARS", "slice", "interweaving"}),
    (selection, "SubsetGibbs", {"SubsetGibbs"}),
    (spike_and_slab, "SubsetGibbs", {"SubsetGibbs"}),
    (discrete, "AutoGibbs", {"SubsetGibbs", "discrete Gibbs"}),
    (coupled, "AutoGibbs", {"SubsetGibbs", "slice", "interweaving"}),
    (random_walk, "ARS", {"ARS"}),
]


def features(values):
    """Bounded functions of each element, and of its product with each element of the data."""
    flat = {name: x.reshape(len(x), -1).astype(float) for name, x in sorted(values.items())}
    y = np.tanh(flat.pop("y") / 2)
    x = np.tanh(np.concatenate(list(flat.values()), axis=1) / 2)
    pairs = [(x[:, :, None] * other[:, None, :]).reshape(len(x), -1) for other in (x, y)]
    return np.concatenate([x, *pairs], axis=1)


@pytest.mark.parametrize(
    ("model", "kernel", "labels"), CASES, ids=lambda x: getattr(x, "__name__", "")
)
def test_a_sweep_keeps_the_posterior(host, model, kernel, labels):
    driver = Driver(host, getattr(host.ed, kernel)(partial(model, host)), WARMUP)
    assert driver.labels == labels
    size = 20_000 if host.name == "numpyro" else 400
    starts = driver.prior(WARMUP + size)
    first = {name: x[0] for name, x in starts.items()}

    def sweep(key, state, values):
        # The first sweeps tune the moves on other data, so that every correction has work to do.
        chain, _ = driver.run(key, values, *state, sweeps=1)
        return (chain.tuning, state[1] + 1), chain.values

    tuning = driver.sweep.init(host.draw(lambda key=None: key), first).tuning
    after = driver.each(sweep, (tuning, host.array(0)), starts)
    before, after = ({n: host.numpy(x)[WARMUP:] for n, x in d.items()} for d in (starts, after))
    change = features(after) - features(before)
    error = change.std(axis=0) / np.sqrt(size)
    assert np.all(np.abs(change.mean(axis=0)) <= stats.norm.isf(1e-4 / len(error)) * error)
    for name in set(before) - {"y"}:
        assert np.mean(after[name] != before[name]) > 0.05


@pytest.mark.parametrize(
    ("model", "name", "law", "most_correlation"),
    [
        (large_plate, "theta", stats.gamma(12, scale=1 / 12), 0.3),
        # Three sweeps of exact draws would leave a correlation near 0.7.
        (two_plates, "u", stats.logistic(0, 0.6), 0.6),
    ],
    ids=["reflection", "overrelaxation"],
)
def test_the_shortcuts_keep_the_posterior(host, model, name, law, most_correlation):
    driver = Driver(host, host.ed.AutoGibbs(partial(model, host)), WARMUP)
    starts = driver.prior(200)

    def sweeps(key, starts):
        tuning = driver.run(key, {n: x[0] for n, x in starts.items()}, None, 0, WARMUP)[0].tuning
        return tuning[0].acceptance, tuning

    acceptance, tuning = host.jit(sweeps)(host.draw(lambda key=None: key), starts)
    assert acceptance > 0.8
    after = driver.each(
        lambda key, _, x: (None, driver.run(key, x, tuning, 33, 3)[0].values), None, starts
    )
    assert_law(after[name], law.cdf)
    correlation = np.corrcoef(after[name].ravel(), host.numpy(starts[name]).ravel())[0, 1]
    assert correlation < most_correlation
    if model is two_plates:
        assert_law(after["u"] + after["e"] - after["y"], stats.norm(0, 0.4).cdf)


@pytest.mark.parametrize("model", [hierarchy, selection])
def test_simulation_based_calibration(host, model):
    """From an unrelated start, the rank of the true value among the draws is uniform."""
    warmup, kept, thinning = (60, 9, 4) if host.name == "numpyro" else (12, 3, 2)
    driver = Driver(host, host.ed.AutoGibbs(partial(model, host)), warmup)
    size = 400 if host.name == "numpyro" else 40
    truth, starts = driver.prior(size), driver.prior(size)

    def chain(key, _, values):
        return None, driver.run(key, values, None, 0, warmup + kept * thinning)[1]

    paths = driver.each(chain, None, {**starts, "y": truth["y"]})
    for name in {"mu", "sigma", "theta", "beta"} & set(paths):
        thinned = paths[name][:, warmup + thinning - 1 :: thinning]
        ranks = (thinned < host.numpy(truth[name])[:, None]).sum(axis=1).reshape(size, -1)
        for column in ranks.T:
            assert stats.chisquare(np.bincount(column, minlength=kept + 1)).pvalue > 1e-4
