"""Draws by each method against enumeration or the recursion."""

import jax
import numpy as np
from scipy import stats

from exactdraw.counts import pareto
from exactdraw.counts.arguments import bounded
from exactdraw.counts.law import Coins, settle
from exactdraw_numpyro.backend import JAX
from exactdraw_pyro.backend import TORCH
from tests.counts import oracle

INF = np.inf
LOGITS = np.array(
    [
        [0.5, -1, 2, 0, -0.5, 1],
        [0, 0, 0, 0, 0, 0],
        [INF, -INF, 1, -1, 0, -INF],
        [-1e4, 1 - 1e4, -1e4, 1e4, -2 - 1e4, -INF],
        [-69, -70, -68, -69, -72, -69],
        [30, 31, 29, 30, 3, -1e4],
    ]
)
LOW, HIGH = np.array([[3], [0], [2], [4]]), np.array([[3], [2], [5], [6]])


def assert_law(draws, logits, low, high):
    """`draws` has shape (n, ..., m), and the rest broadcasts with its batch."""
    for index in np.ndindex(batch := draws.shape[1:-1]):
        bounds = (np.broadcast_to(bound, batch)[index] for bound in (low, high))
        log_p = oracle.enumerate_law(np.broadcast_to(logits, draws.shape[1:])[index], *bounds)[0]
        frequencies = oracle.outcome_frequencies(draws[(slice(None), *index)])
        oracle.assert_frequencies(frequencies, np.exp(log_p))


def test_at_least_one(lean_host):
    d = lean_host.ed.NonZeroBernoulli(logits=lean_host.array(LOGITS))
    assert_law(lean_host.numpy(lean_host.draw(d.sample, (50_000,))), LOGITS, 1, 6)


def test_strata(lean_host):
    d = lean_host.ed.TruncatedBernoulli(logits=lean_host.array(LOGITS), at_least=LOW, at_most=HIGH)
    assert_law(lean_host.numpy(lean_host.draw(d.sample, (20_000,))), LOGITS, LOW, HIGH)


def test_pareto_on_few_coins(lean_host):
    """The correction matters most for few coins, where enumeration can see it."""
    be = JAX if lean_host.name == "numpyro" else TORCH
    law = bounded(Coins(None, lean_host.array(LOGITS), None), *map(lean_host.array, (LOW, HIGH)))

    def sample(key=None):
        return pareto.sample(be, key, settle(be, law), (8000, 4, 6), False, lambda x: x)

    assert_law(lean_host.numpy(lean_host.draw(lean_host.jit(sample))), LOGITS, LOW, HIGH)


def test_many_ones(single_host):
    logits = np.random.default_rng(0).normal(size=300) * 2
    logits[:2] = INF, -INF
    low, high = np.array([150, 220, 0]), np.array([150, 300, 140])
    copies = single_host.array(np.tile(logits, (400, 1, 1)))
    d = single_host.ed.TruncatedBernoulli(logits=copies, at_least=low, at_most=high)
    draws, log_pmf = (
        single_host.numpy(single_host.draw(d.sample)).astype(int),
        oracle.log_count_pmf(logits),
    )
    for x, a, b in zip(draws.swapaxes(0, 1), low, high, strict=True):
        oracle.assert_means(x[:, :8], oracle.inclusion(logits, a, b, list(range(8))))
        pmf = np.exp(log_pmf[a : b + 1] - oracle.log_sum(log_pmf[a : b + 1]))
        oracle.assert_frequencies(np.bincount(x.sum(-1) - a, minlength=b - a + 1), pmf)


def test_expanded_rows_are_independent_and_keep_their_places(host):
    logits = LOGITS[:3, None]
    d = host.ed.TruncatedBernoulli(logits=host.array(logits), exactly=2).expand((2, 3, 2))
    draws = host.numpy(host.draw(d.sample, (5000,)))
    assert_law(draws, logits, 2, 2)
    assert np.abs(np.corrcoef(draws[:, :, 1, :, 0].reshape(-1, 4).T) - np.eye(4)).max() < 0.06


def test_a_million_rare_coins(single_host):

    d = single_host.ed.NonZeroBernoulli(single_host.array(np.full(10**6, 1e-9)))
    log_prob = d.log_prob(np.arange(10**6) == 7)
    np.testing.assert_allclose(1e6 * np.exp(float(log_prob)), 1 - 5e-4, rtol=2e-5)
    draws = single_host.numpy(single_host.draw(d.sample, (6,)))
    assert draws.sum() == 6
    assert stats.kstest(draws.argmax(-1) / 1e6, "uniform").pvalue > 1e-4


def test_coins_below_the_resolution_of_the_random_digits(host):
    be = JAX if host.name == "numpyro" else TORCH
    probs = np.array([0, 1e-5, 1 / 256, 0.0058, 0.5], "f4")
    key = host.key() if host.name == "numpyro" else None
    draws = host.numpy(be.bernoulli(key, be.asarray(probs), (1_000_000, 5)))
    oracle.assert_means(draws, probs)


def test_indices(host):
    d = host.ed.TruncatedBernoulli(logits=host.array(LOGITS), at_least=1, at_most=3)
    indices = host.numpy(host.draw(d.sample_indices, (20_000,)))
    assert indices.shape == (20_000, 6, 3)
    later, earlier = indices[..., 1:], indices[..., :-1]
    assert ((later == -1) | ((later > earlier) & (earlier >= 0))).all()
    assert_law((indices[..., None] == np.arange(6)).any(-2), LOGITS, 1, 3)


def test_indices_of_many_ones(pyro_host):
    logits = np.where(np.arange(400) % 2, 40.0, -40.0)
    d = pyro_host.ed.TruncatedBernoulli(logits=pyro_host.array(logits), at_most=250)
    assert pyro_host.numpy(pyro_host.draw(d.sample_indices)).tolist() == [
        *range(1, 400, 2),
        *[-1] * 50,
    ]


def test_single_precision_reaches_every_rare_coin(host):
    """Each rare coin adds less than one rounding unit to the running total of the weights."""
    rare, n = 2**18, 400_000
    logits = np.append(0, np.full(rare, np.log(2.0**-27)))
    d = host.ed.TruncatedBernoulli(logits=logits.astype("f4"), exactly=1)
    found = host.numpy(host.draw(d.sample_indices, (n,)))[:, 0]
    oracle.assert_means((found > 0)[:, None], [1 / (2**9 + 1)])
    oracle.assert_frequencies(np.bincount(found[found > 0] % 16, minlength=16), np.full(16, 1 / 16))


def test_straight_through_draws_carry_the_gradient_of_the_mean(host):
    weights, x = host.array(np.arange(6.0)), oracle.outcomes(6)

    def draw(logits):
        d = host.ed.TruncatedBernoulli(logits=logits, exactly=3)
        return host.draw(d.sample_straight_through, (2,))

    p = np.exp(oracle.enumerate_law(LOGITS[0], 3, 3)[0])
    gradient = host.grad(lambda t: (draw(t) @ weights).sum())(host.array(LOGITS[0]))
    covariance = x.T * p @ x - np.outer(p @ x, p @ x)
    oracle.assert_close(host, gradient, 2 * covariance @ np.arange(6))
    assert np.sort(host.numpy(draw(host.array(LOGITS[0])))).tolist() == [[0, 0, 0, 1, 1, 1]] * 2


def test_a_sharded_batch_has_the_same_law(numpyro_host):
    mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
    logits = jax.device_put(LOGITS, jax.NamedSharding(mesh, jax.P("rows")))
    d = numpyro_host.ed.TruncatedBernoulli(logits=logits, exactly=2)
    assert_law(np.asarray(d.sample(numpyro_host.key(), (10_000,))), LOGITS, 2, 2)
    oracle.assert_close(numpyro_host, d.log_normalizer, [oracle.log_mass(t, 2, 2) for t in LOGITS])
