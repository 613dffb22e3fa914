"""The ways in which users write a log density."""

import math
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats

from tests.envelope.targets import assert_follows

Y = np.array([0.3, 1.2, 2.5, 2.0])
POSTERIOR = stats.norm(Y.sum() / 5, 5**-0.5)
"""Of the mean of `Y`, with unit variance and a standard normal prior."""

PLAIN = {
    "SciPy": (stats.gamma(3).logpdf, lambda x: 2 / x - 1, stats.gamma(3)),
    "NumPy over data": (
        lambda x: -np.sum(np.square(Y - x)) / 2 - np.square(x) / 2,
        lambda x: np.sum(Y - x) - x,
        POSTERIOR,
    ),
    "a sum over all axes": (
        lambda x: -np.square(np.subtract.outer(Y, x)).sum() / 2 - x * x / 2,
        lambda x: np.subtract.outer(Y, x).sum() - x,
        POSTERIOR,
    ),
    "math": (
        lambda x: 3 * math.log(x) - math.exp(2 * math.log(x)) / 2,
        lambda x: 3 / x - x,
        stats.chi(4),
    ),
    "a branch": (lambda x: -x if x > 0 else x, lambda x: -1 if x > 0 else 1, stats.laplace()),
}


@pytest.mark.parametrize("sampler", ["ars", "arms"])
@pytest.mark.parametrize("name", PLAIN)
def test_plain_functions_with_a_derivative(single_host, name, sampler):
    host = single_host
    log_density, derivative, law = PLAIN[name]
    result = host.draw(getattr(host.ed, sampler), log_density, 10_000, derivative=derivative)
    assert_follows(host, result.samples, law)


@pytest.mark.parametrize("name", ["SciPy", "NumPy over data", "math"])
def test_a_plain_function_without_one_is_told_so(host, name):
    for call in (host.ed.ars, host.ed.arms):
        with pytest.raises(ValueError, match=r"cannot be differentiated.*derivative="):
            host.draw(call, PLAIN[name][0], 10)


def test_a_plain_envelope_can_be_read_and_resumed(single_host):
    host = single_host
    log_density, derivative, law = PLAIN["SciPy"]
    first = host.draw(host.ed.ars, log_density, 1000, derivative=derivative)
    np.testing.assert_allclose(first.envelope.log_density([1.0, 2.0]), law.logpdf([1, 2]), 1e-6)
    options = {"derivative": derivative, "envelope": first.envelope}
    assert_follows(host, host.draw(host.ed.ars, log_density, 50_000, **options).samples, law)


@pytest.mark.parametrize(
    ("log_density", "derivative", "message"),
    [
        (stats.norm.logpdf, lambda x: -3 * x, "derivative is wrong"),
        (stats.norm.logpdf, 3.0, "derivative must be a function"),
        (lambda x: -np.square(Y - x), lambda x: -x, "one number for one x"),
        (lambda x: np.reshape(np.square(x), 2), lambda x: -x, "reshape|shape"),
        (
            lambda u: -0 * np.exp(-u) - np.logaddexp(0, u),
            lambda u: -special.expit(u),
            "not integrable",
        ),
    ],
)
def test_bad_plain_functions(host, log_density, derivative, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        host.draw(host.ed.ars, log_density, 5000, derivative=derivative)


def test_a_plain_function_under_jit(numpyro_host):
    host = numpyro_host
    log_density, derivative, _ = PLAIN["SciPy"]

    def draw(key):
        return host.ed.ars(key, log_density, 100, derivative=derivative).samples

    key = host.key()
    np.testing.assert_array_equal(host.jit(draw)(key), draw(key))


def test_a_derivative_stands_in_where_the_host_has_none(single_host):
    host = single_host
    constant = jax.lax.stop_gradient if host.name == "numpyro" else torch.detach

    def log_density(x):
        return -host.xp.exp(constant(x)) + 3 * constant(x)

    draws = host.draw(host.ed.ars, log_density, 5000, derivative=lambda x: 3 - host.xp.exp(x))
    assert_follows(host, draws.samples, stats.loggamma(3))


def sums_over_data(host, y):
    normal = host.dist.Normal
    return [
        lambda x: -((y - x) ** 2).sum() / 2 - x**2 / 2,
        lambda x: -((y - x[..., None]) ** 2).sum() / 2 - x**2 / 2,
        lambda x: -((y - x[..., None]) ** 2).sum(-1) / 2 - x**2 / 2,
        lambda x: -len(y) * ((y[:, None] - x) ** 2).mean(0) / 2 - x**2 / 2,
        lambda x: -(y - x) @ (y - x) / 2 - x**2 / 2,
        lambda x: normal(x, 1.0).log_prob(y).sum() + normal(0.0, 1.0).log_prob(x),
    ]


@pytest.mark.parametrize("size", [1, 2, 3, 16, 200])
def test_sums_over_data_in_pyro(pyro_host, size):
    """Data of these sizes broadcast with the arrays of points that the samplers evaluate."""
    host = pyro_host
    y = np.random.default_rng(size).normal(2, 1, size)
    law = stats.norm(y.sum() / (size + 1), (size + 1) ** -0.5)
    for log_density in sums_over_data(host, host.array(y)):
        assert_follows(host, host.ed.ars(log_density, 5000).samples, law)
        np.testing.assert_allclose(host.ed.LogConcave(log_density).variance, law.var())
    assert_follows(host, host.ed.arms(log_density, 5000).samples, law)


def test_pyro_distributions_and_branches_inside_a_density(pyro_host):
    host = pyro_host
    exponential = host.dist.Exponential(2.0)
    assert_follows(host, host.ed.ars(exponential.log_prob, 5000).samples, stats.expon(scale=0.5))
    laplace = host.ed.ars(lambda x: -x if x > 0 else x, 5000)
    assert_follows(host, laplace.samples, stats.laplace())


def test_functions_that_differ_inside_a_callback_are_told_apart(numpyro_host):
    from exactdraw_numpyro.log_density import make_target

    def calling_back(mean):
        return lambda x: -(jax.pure_callback(lambda x: x - mean, x, x) ** 2)

    def with_rule(slope):
        fn = jax.custom_jvp(lambda x: -x * x)
        fn.defjvps(lambda step, _, x: slope * x * step)
        return fn

    def with_helper(data):
        return jax.jit(lambda x: jax.lax.cond(x > 0, lambda: -(data * x).sum(), lambda: x))

    @jax.jit
    def evaluate(density):
        return density(1.0)

    @jax.jit
    def differentiate(density):
        return density.differentiate(1.0)[1]

    def density(fn):
        return make_target(fn, (), -np.inf, np.inf).log_density

    assert [evaluate(density(calling_back(mean))) for mean in (0.0, 4.0)] == [-1, -9]
    assert [differentiate(density(with_rule(slope))) for slope in (-2.0, -3.0)] == [-2, -3]
    assert [evaluate(density(with_helper(np.full(2, a)))) for a in (1.0, 2.0)] == [-2, -4]

    def structure(rate):
        return jax.tree.structure(density(lambda x: -jax.nn.softplus(rate * x)))

    assert structure(1.0) == structure(2.0), "new data must not need a new compilation"


def tilted(x, mu):
    return mu * x - x * x / 2


def test_pickling(host):
    law = host.ed.LogConcave(tilted, host.array([0.0, 5.0, 9.0]), low=-30.0).expand((2, 3))
    restored = pickle.loads(pickle.dumps(law))
    x = np.array([0.5, 4.0, 9.0])
    assert restored.batch_shape == (2, 3)
    expected = np.tile(stats.norm.logpdf(x, [0, 5, 9]), (2, 1))
    np.testing.assert_allclose(restored.log_prob(host.array(x)), expected)


def test_columns_of_a_table(pyro_host):
    table = pd.DataFrame({"mu": [0.0, 5.0], "x": [1.0, 3.0], "low": -50.0}, index=[7, 3])
    law = pyro_host.ed.LogConcave(tilted, table.mu, low=table.low)
    np.testing.assert_allclose(law.log_prob(table.x), stats.norm.logpdf(table.x, table.mu))
