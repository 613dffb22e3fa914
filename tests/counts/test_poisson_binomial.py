import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.counts import oracle
from tests.counts.oracle import assert_close

LOGITS = st.one_of(st.floats(-5, 5, width=32), st.sampled_from([-np.inf, np.inf, 1e4, -1e4, -30]))


def log_tails(log_pmf):
    above = np.logaddexp.accumulate(log_pmf[::-1])[::-1]
    return np.logaddexp.accumulate(log_pmf), np.append(above[1:], -np.inf)


@given(st.lists(LOGITS, min_size=6, max_size=6))
def test_members(host, logits):
    d = host.ed.PoissonBinomial(logits=host.array(np.array(logits, float)), validate_args=False)
    log_pmf, k = oracle.log_count_pmf(logits), np.arange(7)
    pmf, (below, above) = np.exp(log_pmf), log_tails(log_pmf)
    values = np.array([*k, -1, 7, 2.5])
    assert_close(host, d.log_prob(values), [*log_pmf, -np.inf, -np.inf, -np.inf])
    assert_close(host, d.log_cdf(values), [*below, -np.inf, 0, below[2]])
    assert_close(host, d.log_survival(values), [*above, 0, -np.inf, above[2]])
    assert_close(host, d.mean, pmf @ k)
    assert_close(host, d.variance, pmf @ (k - pmf @ k) ** 2)
    assert_close(host, d.entropy(), -pmf[pmf > 0] @ log_pmf[pmf > 0])
    assert pmf[int(d.mode)] > pmf.max() - 1e-12


def test_far_tails(any_host):
    active = np.arange(5000) < np.array([[1000], [5000], [100], [5000]])
    d = any_host.ed.PoissonBinomial(any_host.array([[0.01], [0.01], [1], [0.01]]), active=active)
    assert_close(any_host, d.log_survival(899)[0], -3823.7437918377)
    expected = [-1833.1131170348, -np.inf, stats.binom.logpmf(50, 5000, 0.01)]
    assert_close(any_host, d.log_prob([0, 900, 0, 50])[1:], expected)
    assert_close(any_host, d.entropy()[1:3], [stats.binom.entropy(5000, 0.01), 0])


def test_every_count_of_many_coins(lean_host):
    logits = (np.random.default_rng(0).normal(size=700) * 3).astype("f4").astype(float)
    d, k = lean_host.ed.PoissonBinomial(logits=lean_host.array(logits)), np.arange(701)
    log_pmf = oracle.log_count_pmf(logits)
    assert_close(lean_host, d.log_prob(k), log_pmf)
    assert_close(lean_host, d.log_cdf(k), log_tails(log_pmf)[0])


def test_gradient_through_many_counts(host):
    k = np.arange(0, 700, 2)
    gradient = host.grad(
        lambda t: host.ed.PoissonBinomial(logits=t + host.xp.zeros(800)).log_prob(k).sum()
    )
    assert_close(host, gradient(host.array(0.0)), np.sum(k - 400))


def test_cdf_keeps_its_derivative_where_it_is_one(pyro_host):
    gradient = pyro_host.grad(lambda p: pyro_host.ed.PoissonBinomial(p).cdf(1))(
        pyro_host.array([0, 0.5])
    )
    assert_close(pyro_host, gradient, [-0.5, 0])


def test_icdf(lean_host):
    d = lean_host.ed.PoissonBinomial(lean_host.array([1, 0, *[0.25] * 20]))
    q = np.array([0, 1e-30, 1e-3, 0.3, 0.5, 0.9, 0.9999, 1])
    expected = 1 + stats.binom.ppf(q, 20, 0.25).clip(0)
    np.testing.assert_array_equal(lean_host.numpy(d.icdf(q)), expected)
    k = np.array([1, 2, 4, 5, 6, 7, 10, 14])
    np.testing.assert_array_equal(lean_host.numpy(d.icdf(d.cdf(k))), k)
    many = lean_host.ed.PoissonBinomial(lean_host.array(np.full(3000, 0.25)))
    q = np.array([1e-30, 1e-3, 0.3, 0.9, 0.9999])
    np.testing.assert_array_equal(lean_host.numpy(many.icdf(q)), stats.binom.ppf(q, 3000, 0.25))


@pytest.mark.parametrize(("rows", "draws"), [(1, 40_000), (2000, 20)])
def test_draws(host, rows, draws):
    logits = np.array([np.inf, -np.inf, -2, 0, 0.5, 1, 3])
    d = host.ed.PoissonBinomial(logits=host.array(np.tile(logits, (rows, 1))))
    counts = host.numpy(host.draw(d.sample, (draws,))).astype(int).ravel()
    oracle.assert_frequencies(
        np.bincount(counts, minlength=8), np.exp(oracle.log_count_pmf(logits))
    )
