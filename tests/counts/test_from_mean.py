import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.counts import oracle
from tests.counts.oracle import assert_close

X = oracle.outcomes(5)
LOGITS = st.one_of(st.floats(-12, 12), st.sampled_from([-np.inf, np.inf, -40, 40]))


@settings(max_examples=30)
@given(st.lists(LOGITS, min_size=5, max_size=5), st.data())
def test_means_come_back(lean_host, logits, data):
    logits = np.array(logits, float)
    low = data.draw(st.integers(0, np.sum(logits > -np.inf)))
    high = data.draw(st.integers(max(low, np.sum(logits == np.inf)), 5))
    mean = (np.exp(oracle.enumerate_law(logits, low, high)[0]) @ X).astype(float).clip(0, 1)
    d = lean_host.ed.TruncatedBernoulli.from_mean(
        lean_host.array(mean), at_least=[low], at_most=[high]
    )
    assert_close(lean_host, d.mean, [mean])


@settings(max_examples=60)
@given(st.integers(2, 40), st.sampled_from([0.3, 3, 10]), st.integers(0, 1000), st.data())
def test_means_of_a_fixed_count_come_back(pyro_host, size, spread, seed, data):
    logits, k = (
        spread * np.random.default_rng(seed).normal(size=size),
        data.draw(st.integers(1, size)),
    )
    mean = oracle.inclusion(logits, k, k, list(range(size))).astype(float).clip(0, 1)
    assert_close(pyro_host, pyro_host.ed.TruncatedBernoulli.from_mean(mean, exactly=k).mean, mean)


def test_means_that_add_up_to_a_bound(pyro_host):
    mean = np.array([0.9, 0.6, 0.5, 0, 1])
    for low, high in (3, 5), (0, 3):
        d = pyro_host.ed.TruncatedBernoulli.from_mean(
            pyro_host.array(mean), at_least=[low], at_most=[high]
        )
        assert_close(pyro_host, d.mean, [mean])


def test_two_coins_that_would_make_a_plain_iteration_oscillate(host):
    d = host.ed.TruncatedBernoulli.from_mean((0.99, 0.01), exactly=1)
    assert_close(host, d.mean, [0.99, 0.01])


def test_gradient_reaches_the_means(host):
    def log_prob(p):
        mean = host.xp.stack([p, 1 - p])
        return host.ed.TruncatedBernoulli.from_mean(mean, exactly=1).log_prob([1, 0])

    assert_close(host, host.jit(host.grad(log_prob))(host.array(0.2)), 5)
