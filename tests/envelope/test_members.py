"""The quadrature behind `LogConcave`, and its gradients, against closed forms."""

import numpy as np
import pytest
from scipy import special, stats

from tests.envelope.targets import CASES, CONCAVE, NOT_CONCAVE, arguments, without

QUANTILES = np.array([1e-6, 0.01, 0.3, 0.5, 0.9, 0.999])


def build(host, name):
    log_density, bounds = arguments(host, name)
    return host.ed.LogConcave(log_density, **bounds), CASES[name].law


def close(host, actual, expected, tolerance):
    np.testing.assert_allclose(host.numpy(actual), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", CONCAVE)
def test_log_prob(any_host, name):
    distribution, law = build(any_host, name)
    x = law.ppf(QUANTILES.clip(0.01)).astype(any_host.dtype).astype(float)
    # The terms of "large terms" reach 4,700, which float32 rounds by 5e-4, and its log Z is
    # known to nine digits.
    rough = {"float64": 1e-7, "float32": 1e-3} if name == "large terms" else {}
    tolerance = ({"float64": 1e-8, "float32": 1e-4} | rough)[any_host.dtype]
    close(any_host, distribution.log_prob(any_host.array(x)), law.logpdf(x), tolerance)


@pytest.mark.parametrize("name", CONCAVE)
def test_cdf_icdf_and_moments(host, name):
    distribution, law = build(host, name)
    x = distribution.icdf(host.array(QUANTILES))
    close(host, law.cdf(host.numpy(x)), QUANTILES, 1e-8)
    close(host, distribution.cdf(x), QUANTILES, 1e-10)
    close(host, distribution.mean / law.std(), law.mean() / law.std(), 1e-8)
    # SciPy's variance of the normal tail is itself good to 2e-7.
    close(host, distribution.variance / law.std() ** 2, 1, 5e-7)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("distant", 1e4), ("kink", 0.3), ("straight", 0), ("steep edge", 0.01), ("NaN outside", 2)],
)
def test_mode_and_entropy(pyro_host, name, mode):
    host = pyro_host
    distribution, law = build(host, name)
    close(host, distribution.mode, mode, 1e-12)
    close(host, distribution.entropy(), law.entropy(), 1e-10)


@pytest.mark.parametrize("name", ["wide", "kink", "straight", "overflow at 0"])
def test_far_tails_keep_their_relative_accuracy(host, name):
    distribution, law = build(host, name)
    q = 10.0 ** -np.array([10, 15, 20, 30, 100, 200])
    close(host, distribution.cdf(host.array(law.ppf(q))) / host.array(q), 1, 1e-6)
    close(host, law.cdf(host.numpy(distribution.icdf(host.array(q)))) / q, 1, 1e-6)


def test_values_outside_the_support(host):
    distribution, _ = build(host, "NaN outside")
    x = host.array([-np.inf, -1e300, -1, 0, 1e300, np.inf])
    close(host, distribution.log_prob(x), [-np.inf] * 4 + [-1e300, -np.inf], 1e-12)
    close(host, distribution.cdf(x), [0, 0, 0, 0, 1, 1], 1e-20)
    ends = build(host, "straight")[0].icdf(host.array([0.0, 1.0] * 3))
    close(host, ends, [0, np.inf] * 3, 0)


@pytest.mark.parametrize("name", NOT_CONCAVE)
def test_log_prob_refuses_a_target_that_is_not_concave(host, name):
    with pytest.raises(ValueError, match="arms"):
        build(host, name)[0].log_prob(host.array(np.ones(6)))


def families(host, theta):
    """Six laws with a parameter each, and the derivatives of their log normalisers."""
    xp, kind = host.xp, host.array(np.arange(6))

    def log_density(x, a, kind):
        def only(which, inside, elsewhere=1.0):
            return xp.where(kind == which, inside, elsewhere)

        above = xp.where(x > a, -x, -np.inf)
        return (
            only(0, (a - 1) * xp.log(only(0, x)) - x, 0.0)  # The shape of a gamma.
            + only(1, -xp.abs(x - a), 0.0)  # The place of a kink.
            + only(2, -x * x / 2, 0.0)  # A bound.
            + only(3, above, 0.0)  # An edge that no bound declares.
            + only(4, 0.01 * xp.log(only(4, x - a)) - x, 0.0)  # A steep edge at a bound.
            + only(5, -a * x * x / 2, 0.0)  # A precision.
        )

    low = xp.where((kind == 2) | (kind == 4), theta, host.array([0.0] + [-np.inf] * 5))
    return host.ed.LogConcave(log_density, theta, kind, low=low)


THETA = np.array([1.0, 0.3, 0.7, 2.0, 1.5, 4.0])


@without("numpyro-float32")
def test_gradient_of_the_normaliser(any_host):
    host, hazard = any_host, stats.norm.pdf(0.7) / stats.norm.sf(0.7)
    gradient = host.jit(host.grad(lambda theta: families(host, theta).log_normalizer.sum()))
    expected = [special.digamma(1), 0, -hazard, -1, -1, -1 / 8]
    close(host, gradient(host.array(THETA)), expected, 1e-7 if host.dtype == "float64" else 2e-4)


def test_edges_that_move_with_what_is_closed_over(host):
    """A flat density from a^2 to the smallest of some data, shifted by a parameter."""
    xp = host.xp

    def mean(theta):
        def log_density(x, shift):
            inside = x - shift > theta[0] ** 2
            return xp.where(inside, 0 * xp.log(theta[1:3] + shift - x).sum(), -np.inf)

        return host.ed.LogConcave(log_density, theta[3]).mean

    gradient = host.jit(host.grad(mean))(host.array([1.5, 7.0, 5.0, 0.3]))
    close(host, gradient, [1.5, 0, 0.5, 1], 1e-7)


def test_implicit_gradients_of_draws(pyro_host):
    host, weights = pyro_host, pyro_host.array(np.random.default_rng(0).random((50, 6)))
    theta = host.array(THETA).requires_grad_()
    draws = families(host, theta).rsample((50,))
    (draws * weights).sum().backward()
    x = host.numpy(draws).T
    shape_rate = stats.gamma.cdf(x[0], 1 - 1e-6) - stats.gamma.cdf(x[0], 1 + 1e-6)
    hazards = stats.norm.pdf([np.full(50, 0.7), x[2]]) / stats.norm.sf([np.full(50, 0.7), x[2]])
    rates = [shape_rate / 2e-6 * np.exp(x[0]), 1, hazards[0] / hazards[1], 1, 1, -x[5] / 8]
    expected = (np.array(np.broadcast_arrays(*rates)) * host.numpy(weights).T).sum(1)
    close(host, theta.grad, expected, 1e-6)


def test_second_derivatives_and_closed_over_parameters(pyro_host):
    host, shape = pyro_host, pyro_host.array(2.5)

    def gamma(a):
        return host.ed.LogConcave(lambda x: (a - 1) * x.log() - x, low=0.0)

    close(
        host,
        host.hessian(lambda a: gamma(a).log_normalizer)(shape),
        special.polygamma(1, 2.5),
        1e-9,
    )
    for member in ("mean", "variance", "mode"):
        close(host, host.grad(lambda a, member=member: getattr(gamma(a), member))(shape), 1, 1e-8)
    near = stats.gamma.ppf(0.8, 2.5 + 1e-3 * np.array([-1, 0, 1]))
    close(host, host.hessian(lambda a: gamma(a).icdf(0.8))(shape), np.diff(near, 2)[0] / 1e-6, 1e-6)
    close(
        host, host.grad(gamma(shape).icdf)(host.array(0.8)), 1 / stats.gamma.pdf(near[1], 2.5), 1e-9
    )
