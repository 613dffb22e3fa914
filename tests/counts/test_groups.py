"""A bound for each group, against enumeration of all the coins at once."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

from exactdraw import counts
from exactdraw.counts.groups import groups_of
from exactdraw_numpyro.backend import JAX
from exactdraw_pyro.backend import TORCH
from tests.counts import oracle
from tests.counts.oracle import assert_close
from tests.counts.test_members import LOGITS as ANY_LOGIT

# Two buckets, one of them padded, and a group without coins.
IDS = np.array([1, 4, 1, 0, 1, 1, 4, 3, 1])
X = oracle.outcomes(len(IDS))
LOGITS = np.array([0.5, -1, 2, 0, -0.5, np.inf, 1, 0.3, -np.inf])
LOW, HIGH = np.array([0, 2, 0, 1, 1]), np.array([1, 3, 2, 1, 1])


def enumerate_groups(logits, ids, low, high):
    """The log probability of each outcome in each group, and the log normaliser."""
    x = oracle.outcomes(len(ids))
    terms, log_normalizer = [], 0
    for group in range(ids.max() + 1):
        own = ids == group
        if not own.any():
            terms.append(np.zeros(len(x)))
            continue
        log_p, log_mass = oracle.enumerate_law(logits[own], low[group], high[group])
        terms.append(log_p[x[:, own] @ 2 ** np.arange(own.sum())[::-1]])
        log_normalizer += log_mass
    return np.stack(terms, -1), log_normalizer


PMF = np.exp(enumerate_groups(LOGITS, IDS, LOW, HIGH)[0].sum(-1))


@st.composite
def laws(draw, ids):
    ids = np.array(draw(ids))
    given = np.array([draw(ANY_LOGIT) for _ in ids], float)
    active = np.array([draw(st.integers(0, 5)) < 5 for _ in ids])
    logits = np.where(active, given, -np.inf)
    sure, possible = np.bincount(ids, logits == np.inf), np.bincount(ids, logits > -np.inf)
    low = np.array([draw(st.integers(0, int(n))) for n in possible])
    high = np.array([draw(st.integers(int(n), 10)) for n in np.maximum(low, sure)])
    return ids, np.where(active, given, np.nan), active, logits, low, high


def check_members(host, law):
    ids, given, active, logits, low, high = law
    x, chosen = oracle.outcomes(len(ids)), np.array([len(ids) - 1, 0, len(ids) // 2, 0])
    d = host.ed.TruncatedBernoulli(
        logits=host.array(given), at_least=low, at_most=high, active=active, groups=ids,
        validate_args=False,
    )  # fmt: skip
    terms, log_normalizer = enumerate_groups(logits, ids, low, high)
    log_p = terms.sum(-1)
    p = np.exp(log_p)
    assert_close(host, d.log_prob_by_group(x), terms)
    assert_close(host, d.pairwise_mean(chosen), (x.T * p @ x)[np.ix_(chosen, chosen)])
    assert (host.numpy(d.support.check(x)) >= (log_p > -np.inf)).all()
    if host.name == "pyro":
        assert_close(host, d.log_prob(x), log_p)
        assert_close(host, d.log_normalizer, log_normalizer)
        assert_close(host, d.mean, p @ x)
        assert_close(host, d.variance, p @ x * (1 - p @ x))
        assert_close(host, d.entropy(), -p[p > 0] @ log_p[p > 0])
        assert_close(host, d.pairwise_mean(), x.T * p @ x)
        assert (
            log_p[oracle.outcome_frequencies(host.numpy(d.mode)[None]).argmax()]
            > log_p.max() - 1e-9
        )


@given(laws(st.just(IDS)))
def test_members(lean_host, law):
    check_members(lean_host, law)


@settings(max_examples=40)
@given(laws(st.lists(st.integers(0, 6), min_size=1, max_size=8)))
def test_members_for_any_ids(pyro_host, law):
    check_members(pyro_host, law)


@given(st.lists(st.sampled_from([0, 1, 2, 3, 7, 20, 90, 400, 3000]), min_size=1, max_size=60))
def test_buckets_are_few_and_their_cells_follow_the_coins(sizes):
    ids = np.repeat(np.arange(len(sizes) + 1), [*sizes, 1])
    buckets = groups_of(ids).buckets
    assert len(buckets) <= 4
    assert sum(bucket.positions.size for bucket in buckets) <= 4 * (len(ids) + len(sizes))


def test_draws_and_indices(single_host):
    host = single_host
    d = host.ed.TruncatedBernoulli(
        logits=host.array(LOGITS), at_least=LOW, at_most=HIGH, groups=IDS
    )
    draws = host.numpy(host.draw(d.sample, (20_000,)))
    oracle.assert_frequencies(oracle.outcome_frequencies(draws), PMF)
    indices = host.numpy(host.draw(d.sample_indices, (20_000,)))
    assert indices.shape == (20_000, 6)
    later, earlier = indices[:, 1:], indices[:, :-1]
    assert ((later == -1) | ((later > earlier) & (earlier >= 0))).all()
    draws = (indices[..., None] == np.arange(len(IDS))).any(-2)
    oracle.assert_frequencies(oracle.outcome_frequencies(draws), PMF)


def test_draw_for_the_kernels(host):
    be = JAX if host.name == "numpyro" else TORCH
    ids = np.array([0, 1, 0, 1, 1])
    logits = np.tile(LOGITS[:5], (5000, 1))
    logits[0, 0] = np.nan

    def draw(key=None):
        return counts.draw(be, key, host.array(logits), 1, 2, groups=ids)

    draws = host.numpy(host.draw(host.jit(draw)))
    assert np.isnan(draws[0]).all()
    log_p = enumerate_groups(LOGITS[:5], ids, [1, 1], [2, 2])[0].sum(-1)
    oracle.assert_frequencies(oracle.outcome_frequencies(draws[1:]), np.exp(log_p))


def test_batches_of_coins_bounds_and_indices(pyro_host):
    logits = np.stack([LOGITS, LOGITS / 2])[:, None]
    high = np.stack([HIGH, HIGH + 1, HIGH + 2])
    d = pyro_host.ed.TruncatedBernoulli(logits=logits, at_least=LOW, at_most=high, groups=IDS)
    d = pickle.loads(pickle.dumps(d.expand((4, 2, 3))))
    indices = d.sample_indices()
    pairs, by_group = d.pairwise_mean(indices), d.log_prob_by_group(d.mode)
    assert by_group.shape == (4, 2, 3, 5)
    for index in np.ndindex(4, 2, 3):
        terms = enumerate_groups(logits[index[1], 0], IDS, LOW, high[index[2]])[0]
        p, chosen = np.exp(terms.sum(-1)), indices[index].numpy()
        x = X[:, chosen] * (chosen >= 0)
        assert_close(pyro_host, pairs[index], x.T * p @ x)
        assert_close(pyro_host, by_group[index], terms.max(0))


def test_one_large_stratum_among_pairs(single_host):
    """Strata with no cases or only cases add exactly nothing."""
    host, rng = single_host, np.random.default_rng(0)
    ids = rng.permutation(np.append(np.repeat(np.arange(300), 2), np.full(400, 300)))
    x, y = rng.normal(size=1000).astype("f4"), rng.random(1000) < 0.4
    cases = np.bincount(ids, y)

    def terms(beta):
        d = host.ed.TruncatedBernoulli(logits=beta * host.array(x), exactly=cases, groups=ids)
        return d.log_prob_by_group(y)

    def expected(beta):
        joint = np.bincount(
            ids, np.where(y, *oracle.log_sides(beta * x.astype(float))).astype(float)
        )
        return joint - [
            oracle.log_mass(beta * x[ids == g].astype(float), int(k), int(k))
            for g, k in enumerate(cases)
        ]

    found = terms(host.array(0.7))
    assert_close(host, found, expected(0.7))
    assert not host.numpy(found)[:300][cases[:300] != 1].any()
    slope = (expected(0.7001).sum() - expected(0.6999).sum()) / 0.0002
    assert_close(host, host.grad(lambda beta: terms(beta).sum())(host.array(0.7)), slope)


def test_at_least_one_in_each_group(host):
    ids, logits = np.array([1, 0, 1, 2, 1, 0]), np.array([-80, 0.5, -81, -3, -80, 1])
    d = host.ed.NonZeroBernoulli(logits=logits, groups=pd.Series(ids), validate_args=False)
    terms = enumerate_groups(logits, ids, [1] * 3, [6] * 3)[0]
    assert_close(host, d.log_prob(oracle.outcomes(6)), terms.sum(-1))
    assert_close(host, d.mean, np.exp(terms.sum(-1)) @ oracle.outcomes(6))


def test_kl_divergence(host):
    ids, x = np.array([0, 1, 1, 0, 1]), oracle.outcomes(5)
    d = host.ed.TruncatedBernoulli(logits=LOGITS[:5], at_least=1, at_most=[1, 2], groups=ids)
    other = host.ed.TruncatedBernoulli(logits=-LOGITS[:5], at_most=[2, 2], groups=ids.tolist())
    free = host.dist.Bernoulli(logits=host.array(-LOGITS[:5])).to_event(1)
    log_p = enumerate_groups(LOGITS[:5], ids, [1, 1], [1, 2])[0].sum(-1)
    inside = log_p > -np.inf
    for q, high in (other, 2), (free, len(x)):
        log_q = enumerate_groups(-LOGITS[:5], ids, [0, 0], [high, high])[0].sum(-1)
        assert_close(host, host.kl(d, q), np.exp(log_p[inside]) @ (log_p[inside] - log_q[inside]))
    with pytest.raises(NotImplementedError, match="same groups"):
        host.kl(d, host.ed.TruncatedBernoulli(logits=LOGITS[:5], at_most=4))


def test_from_mean_with_a_range_and_a_mask(pyro_host):
    active = -np.inf < LOGITS
    mean = np.where(active, (PMF @ X).astype(float).clip(0, 1), np.nan)
    d = pyro_host.ed.TruncatedBernoulli.from_mean(
        mean, at_least=LOW, at_most=HIGH, groups=IDS, active=active
    )
    assert_close(pyro_host, d.mean, PMF @ X)


def test_support(host):
    support = host.ed.constraints.binary_count(LOW, HIGH, groups=IDS)
    ones = X @ (IDS[:, None] == np.arange(5))
    inside = ((ones >= LOW) & (ones <= HIGH)).all(-1)
    np.testing.assert_array_equal(host.numpy(support.check(host.array(X))), inside)
    np.testing.assert_array_equal(support.groups, IDS)
    if host.name == "numpyro":
        assert support(support.feasible_like(np.zeros((2, len(IDS))))).all()
        assert jax.jit(lambda c: c)(support).eq(support)
        assert support != host.ed.constraints.binary_count(LOW, HIGH, groups=IDS[::-1])
    else:
        d = host.ed.TruncatedBernoulli(logits=LOGITS, at_least=LOW, at_most=HIGH, groups=IDS)
        assert sorted(d.enumerate_support().tolist()) == X[inside].tolist()


def test_a_traced_bad_group_spoils_its_batch_element_alone(numpyro_host):
    @jax.jit
    def members(k):
        d = numpyro_host.ed.TruncatedBernoulli(logits=np.zeros(4), exactly=k, groups=[0, 1, 1, 0])
        return d.sample(jax.random.key(0)), d.log_prob_by_group(np.array([1, 1, 0, 0]))

    draws, terms = members(np.array([[1, 1], [1, 3]]))
    assert draws[0].sum() == 2
    assert (draws[1] == -1).all()
    np.testing.assert_allclose(terms, [[np.log(0.5)] * 2, [np.log(0.5), np.nan]])


def test_ids_that_vary_are_refused(host):
    def mean(ids):
        return host.ed.TruncatedBernoulli(logits=np.zeros(2), at_most=1, groups=ids).mean

    with pytest.raises(ValueError, match="must be concrete"):
        (jax.jit if host.name == "numpyro" else torch.vmap)(mean)(host.array([[0, 1], [0, 0]]))


def test_a_recorded_torch_graph_does_not_pass_off_other_ids(pyro_host):
    def mean(logits, ids):
        return pyro_host.ed.TruncatedBernoulli(logits=logits, exactly=1, groups=ids).mean

    ids = torch.tensor([0, 1, 0])
    graph = make_fx(mean)(torch.ones(3), ids)
    assert_close(pyro_host, graph(torch.tensor([np.log(3), 0, 0]), ids), [0.75, 1, 0.25])
    assert graph(torch.ones(3), 1 - ids).isnan().all()
