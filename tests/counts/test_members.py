"""Every member against enumeration, and against the recursion where the method changes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit

from exactdraw.counts.density import RECURSION_COINS
from exactdraw.counts.spectrum import FIXED_PERIOD_COINS
from exactdraw_numpyro.backend import JAX
from exactdraw_pyro.backend import TORCH
from tests.counts import oracle
from tests.counts.oracle import assert_close

SIZE = 5
X = oracle.outcomes(SIZE)
LOGITS = st.one_of(
    st.floats(-4, 4, width=32),
    st.floats(-1e4, 1e4, width=32),
    st.sampled_from([-np.inf, np.inf, 0, 1e4, 1e4 - 1, -1e4, 1 - 1e4, 50, -90]),
)
PROBS = st.one_of(
    st.floats(2**-7, 1, width=32), st.sampled_from([0, 1, 2**-30, 2**-90, 1 - 2**-20])
)


@st.composite
def laws(draw, coin=LOGITS, as_logits=np.array):
    """Parameters, a mask, and bounds that they can meet."""
    given = np.array(draw(st.lists(coin, min_size=SIZE, max_size=SIZE)), float)
    active = np.array(draw(st.lists(st.integers(0, 4), min_size=SIZE, max_size=SIZE))) < 4
    logits = np.where(active, as_logits(given), -np.inf)
    low = draw(st.integers(0, np.sum(logits > -np.inf)))
    high = draw(st.integers(max(low, np.sum(logits == np.inf)), SIZE + 1))
    return np.where(active, given, np.nan), active, logits, np.array([low]), np.array([high])


def build(host, name, law):
    values, active, _, low, high = law
    options = {name: host.array(values), "active": active, "validate_args": False}
    return host.ed.TruncatedBernoulli(**options, at_least=low, at_most=high)


def check_members(host, d, logits, low, high):
    log_p, log_normalizer = oracle.enumerate_law(logits, low, high)
    p = np.exp(log_p)
    mean = p @ X
    assert_close(host, d.log_prob(X), log_p)
    assert_close(host, d.log_normalizer, [log_normalizer])
    assert_close(host, d.mean, [mean])
    assert_close(host, d.variance, [mean * (1 - mean)])
    assert_close(host, d.entropy(), [-p[p > 0] @ log_p[p > 0]])
    assert_close(host, d.pairwise_mean(), [X.T * p @ X])
    assert log_p[oracle.outcome_frequencies(host.numpy(d.mode)).argmax()] > log_p.max() - 1e-9


@settings(max_examples=60)
@given(laws())
def test_members_from_logits(any_host, law):
    check_members(any_host, build(any_host, "logits", law), *law[2:])


@settings(max_examples=40)
@given(laws(PROBS, logit))
def test_members_from_probs(pyro_host, law):
    check_members(pyro_host, build(pyro_host, "probs", law), *law[2:])


@settings(max_examples=40)
@given(laws().filter(lambda law: law[2].max() > -np.inf))
def test_at_least_one(any_host, law):
    values, active, logits = law[:3]
    d = any_host.ed.NonZeroBernoulli(
        logits=any_host.array(values), active=active, validate_args=False
    )
    log_p, log_normalizer = oracle.enumerate_law(logits, 1, SIZE)
    assert_close(any_host, d.log_prob(X), log_p)
    assert_close(any_host, d.log_normalizer, log_normalizer)
    assert_close(any_host, d.mean, np.exp(log_p) @ X)


@settings(max_examples=40)
@given(laws(), laws(), st.booleans())
def test_kl_divergence(host, p, q, nested):
    if nested:
        logits = np.where(p[1], np.clip(np.nan_to_num(q[0]), -1e4, 1e4), -np.inf)
        q = logits, p[1], logits, np.minimum(p[3], q[3]), np.maximum(p[4], q[4])
    log_p, log_q = (oracle.enumerate_law(*law[2:])[0] for law in (p, q))
    log_p, log_q = log_p[log_p > -np.inf], log_q[log_p > -np.inf]
    expected = np.exp(log_p) @ (log_p - log_q) if log_q.min() > -np.inf else np.inf
    found = host.kl(build(host, "logits", p), build(host, "logits", q))
    assert_close(host, found, [expected])


def test_kl_against_independent_coins(host):
    ours, theirs = np.linspace(-2, 1, SIZE), np.linspace(3, -1, SIZE)
    every = np.ones(SIZE, bool)
    d = build(host, "logits", (ours, every, None, np.array([2]), np.array([3])))
    free = host.dist.Bernoulli(logits=host.array(theirs)).to_event(1)
    log_p, log_q = oracle.enumerate_law(ours, 2, 3)[0], oracle.enumerate_law(theirs, 0, SIZE)[0]
    inside = log_p > -np.inf
    assert_close(host, host.kl(d, free), [np.exp(log_p[inside]) @ (log_p - log_q)[inside]])
    assert_close(host, host.kl(free, d), [np.inf])
    with pytest.raises(NotImplementedError, match="Bernoulli"):
        host.kl(d, host.dist.Normal(host.array(theirs), 1).to_event(1))


@pytest.mark.parametrize(
    "size", [RECURSION_COINS, RECURSION_COINS + 1, FIXED_PERIOD_COINS, FIXED_PERIOD_COINS + 1]
)
def test_both_sides_of_each_change_of_method(lean_host, size):
    rng = np.random.default_rng(size)
    spreads = np.tile([0, 1, 5, 300, 4000], 5)[:, None]
    logits = (spreads * rng.normal(size=(25, size)) + rng.normal(size=(25, 1)) * 5).astype("f4")
    logits[::3, 0], logits[::4, 1] = np.inf, -np.inf
    bounds = [(1, 1), (size // 2, size // 2), (size - 2, size), (0, 3), (size // 3, size // 2)]
    low, high = np.repeat(bounds, 5, axis=0).T

    def members(logits):
        d = lean_host.ed.TruncatedBernoulli(logits=logits, at_least=low, at_most=high)
        return d.log_normalizer, d.mean[:, :3]

    log_normalizer, mean = lean_host.jit(members)(lean_host.array(logits.astype(float)))
    rows = list(zip(logits, low, high, strict=True))
    assert_close(lean_host, log_normalizer, [oracle.log_mass(*row) for row in rows])
    assert_close(lean_host, mean, [oracle.inclusion(*row, [0, 1, 2]) for row in rows])


def test_rows_that_share_their_coins(host):
    rng = np.random.default_rng(0)
    logits, values = rng.normal(size=(2, 1, SIZE)), X[rng.integers(len(X), size=(2, 40))]
    d = host.ed.TruncatedBernoulli(logits=host.array(logits), exactly=values.sum(-1))
    table = np.array(
        [[oracle.log_mass(row, k, k) for k in range(SIZE + 1)] for row in logits[:, 0]]
    )
    joint = np.where(values, *oracle.log_sides(logits)).sum(-1)
    assert_close(host, d.log_prob(values), joint - np.take_along_axis(table, values.sum(-1), 1))


def test_rows_and_coins_in_pieces(host, monkeypatch):
    be = JAX if host.name == "numpyro" else TORCH
    monkeypatch.setattr(be, "chunks", be.chunks._replace(coins=FIXED_PERIOD_COINS))
    logits, k = np.random.default_rng(0).normal(size=(2, 131)), np.array([5, 90])
    mean = host.ed.TruncatedBernoulli(logits=host.array(logits), exactly=k).mean
    expected = [oracle.inclusion(t, n, n, [0, 65, 66, 130]) for t, n in zip(logits, k, strict=True)]
    assert_close(host, host.numpy(mean)[:, [0, 65, 66, 130]], expected)
