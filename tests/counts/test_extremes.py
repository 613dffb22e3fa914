"""Inputs at the edges, with answers from exact arithmetic."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from tests.counts import oracle
from tests.counts.oracle import assert_close


def test_at_least_one_of_two_rare_coins(any_host):
    d = any_host.ed.NonZeroBernoulli(any_host.array([1e-8, 2e-8]), validate_args=False)
    p = np.exp(any_host.numpy(d.log_prob(oracle.outcomes(2))))
    np.testing.assert_allclose(p, [0, 2 / 3, 1 / 3, 6.6667e-9], rtol=1e-5)
    assert_close(any_host, p.sum(), 1)


def test_at_least_one_with_huge_logits(any_host):
    def log_prob(logits):
        return any_host.ed.NonZeroBernoulli(logits=logits).log_prob([0, 1])

    far, lopsided = any_host.array([-1e4, 1 - 1e4]), any_host.array([50.0, 0.0])
    assert_close(any_host, log_prob(far), np.log(expit(1)))
    assert_close(any_host, any_host.grad(log_prob)(far), [-expit(-1), expit(-1)])
    assert_close(any_host, log_prob(lopsided), -50 - np.log(2))


def test_gradient_at_a_probability_of_zero(any_host):
    gradient = any_host.grad(lambda p: any_host.ed.NonZeroBernoulli(p).log_prob([0, 1, 0]))
    assert_close(any_host, gradient(any_host.array([0, 0.3, 0.5])), np.array([-60, 100, -120]) / 39)


def test_rare_coins_keep_their_relative_accuracy(any_host):
    d = any_host.ed.TruncatedBernoulli(logits=np.repeat([-10, 10], 10), exactly=5)
    rtol = 1e-9 if any_host.dtype == "float64" else 1e-4
    np.testing.assert_allclose(any_host.numpy(d.mean)[:10], 1.717628007e-9, rtol=rtol)


def test_many_equal_coins(any_host):
    """Alike coins have alike rounding errors, which must not add up."""
    active = np.arange(4000) < np.array([[1100], [4000], [4000], [4000]])
    logits, k = any_host.array([[0.3], [0.3], [-1e9], [7.0]]), np.array([550, 2000, 3, 3996])
    d = any_host.ed.TruncatedBernoulli(logits=logits, exactly=k, active=active)
    log_prob = d.log_prob(np.arange(4000) < k[:, None])
    assert_close(any_host, log_prob[0], -758.73434726121)
    size = active.sum(-1)
    assert_close(any_host, log_prob, -stats.binom.logpmf(k, size, 0.5) - size * np.log(2))
    assert_close(any_host, d.mean, active * (k / size)[:, None])
    np.testing.assert_allclose(any_host.numpy(d.mean).sum(-1, dtype=float), k, rtol=1e-6)


def test_bounds_that_leave_one_outcome(lean_host):
    active = np.array([[1, 1, 1], [1, 1, 1], [0, 0, 0]], bool)
    value = np.array([[0, 0, 0], [1, 1, 1], [0, 0, 0]])

    def total(logits):
        d = lean_host.ed.TruncatedBernoulli(logits=logits, exactly=value.sum(-1), active=active)
        return d.log_prob(value).sum()

    logits = lean_host.array([[3.0, -1e4, 1e4], [3.0, -1e4, 1e4], [np.nan, np.inf, 0]])
    assert total(logits) == 0
    assert not lean_host.numpy(lean_host.grad(total)(logits)).any()


def test_pairwise_mean_of_half_the_coins(lean_host):
    logits = lean_host.array(np.random.default_rng(0).normal(size=100) * 3)
    d = lean_host.ed.TruncatedBernoulli(logits=logits, exactly=50)
    pairs = lean_host.numpy(d.pairwise_mean())
    assert pairs.min() >= 0
    assert pairs.max() <= 1
    assert_close(lean_host, pairs.sum(-1), 50 * np.diag(pairs))


@pytest.mark.parametrize(("size", "bounds"), [(5, (1, 5)), (5, (3, 3)), (26, (14, 17))])
def test_derivatives_at_probabilities_of_zero_and_one(host, size, bounds):
    value = np.arange(size) < bounds[0]

    def log_prob(p):
        return host.ed.TruncatedBernoulli(p, at_least=bounds[0], at_most=bounds[1]).log_prob(value)

    derivatives = host.jit(lambda p: (host.grad(log_prob)(p), host.hessian(log_prob)(p)))
    for ones, scale in [(0, 1), (0, 1e-3), (1, 1), (min(2, bounds[0]), 0.1)]:
        p = scale * np.random.default_rng(ones).uniform(0.05, 0.95, size)
        p[:ones], p[-2:] = 1, 0
        slope, curve = oracle.mass_derivatives(p, *bounds)
        own = 1 / np.where(value, p, p - 1)
        gradient, hessian = derivatives(host.array(p))
        assert_close(host, gradient, own - slope)
        units = np.outer(own, own)
        assert_close(host, host.numpy(hessian) / units, (-np.diag(own**2) - curve) / units)


def test_hessian_in_the_logits_is_the_covariance(lean_host):
    def log_prob(logits):
        return lean_host.ed.TruncatedBernoulli(logits=logits, exactly=2).log_prob([1, 1, 0, 0, 0])

    hessian, x = lean_host.jit(lean_host.hessian(log_prob)), oracle.outcomes(5)
    for logits in [0, 0, 0, 0, 0], [np.inf, -1e4, 1 - 1e4, -np.inf, -1e4], [1e4, 2, 0, -1e4, 1]:
        p = np.exp(oracle.enumerate_law(logits, 2, 2)[0])
        found = hessian(lean_host.array(np.array(logits, float)))
        assert_close(lean_host, found, np.outer(p @ x, p @ x) - x.T * p @ x)
