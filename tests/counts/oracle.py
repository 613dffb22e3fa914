"""Answers by enumeration and by the textbook recursion, in extended precision."""

import itertools

import numpy as np
from scipy import stats

LONG = np.longdouble


def assert_close(host, found, expected, scale=1):
    """The accuracy that is promised: absolute up to 1, and relative beyond."""
    tolerance = scale * (1e-10 if host.dtype == "float64" else 1e-4)
    found, expected = host.numpy(found).astype(float), np.asarray(expected, float)
    assert found.shape == expected.shape or expected.ndim == 0
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def assert_frequencies(observed, probs):
    """A chi-squared test, with the cells that expect few draws pooled."""
    expected = np.asarray(probs, float) * np.sum(observed)
    assert not observed[expected == 0].any()
    sparse = expected < 10
    gaps = np.append(observed[~sparse] - expected[~sparse], (observed - expected)[sparse].sum())
    statistic = np.sum(gaps**2 / np.append(expected[~sparse], max(expected[sparse].sum(), 5)))
    assert stats.chi2.sf(statistic, gaps.size) > 1e-4


def assert_means(draws, mean):
    """Each coin comes up as often as it should."""
    n, ones, mean = len(draws), draws.sum(0), np.clip(np.asarray(mean, float), 0, 1)
    smaller_tail = np.minimum(stats.binom.cdf(ones, n, mean), stats.binom.sf(ones - 1, n, mean))
    assert smaller_tail.min() > 1e-4 / mean.size


def outcomes(size):
    return np.array(list(itertools.product([0, 1], repeat=size)))


def outcome_frequencies(draws):
    size = draws.shape[-1]
    return np.bincount(draws.astype(int) @ 2 ** np.arange(size)[::-1], minlength=2**size)


def log_sides(logits):
    logits = np.asarray(logits, LONG)
    return -np.logaddexp(0, -logits), -np.logaddexp(0, logits)


def log_sum(x):
    return np.logaddexp.reduce(x, axis=-1, initial=-np.inf)


def enumerate_law(logits, low, high):
    """The log probability of each of `outcomes`, and the log normaliser."""
    x, (on, off) = outcomes(len(logits)), log_sides(logits)
    inside = (x.sum(-1) >= low) & (x.sum(-1) <= high)
    joint = np.where(inside, np.where(x, on, off).sum(-1), -np.inf)
    return joint - log_sum(joint), log_sum(joint)


def log_count_pmf(logits):
    """log P(count = 0, ..., m), for coins along the last axis."""
    on, off = log_sides(logits)
    table = np.full((*on.shape[:-1], on.shape[-1] + 2), -np.inf, LONG)
    table[..., 1] = 0
    for i in range(on.shape[-1]):
        table[..., 1:] = np.logaddexp(
            table[..., 1:] + off[..., i, None], table[..., :-1] + on[..., i, None]
        )
    return table[..., 1:]


def log_mass(logits, low, high):
    return log_sum(log_count_pmf(logits)[..., max(low, 0) : high + 1])


def inclusion(logits, low, high, coins):
    """The inclusion probabilities of some of the coins."""
    others = np.array([np.delete(logits, i) for i in coins])
    on = log_sides(logits)[0][coins]
    return np.exp(on + log_mass(others, low - 1, high - 1) - log_mass(logits, low, high))


def mass_derivatives(probs, low, high):
    """The gradient and Hessian of log P(count in bounds), which is linear in each probability."""

    def mass(p):
        table = np.zeros((*p.shape[:-1], p.shape[-1] + 2), LONG)
        table[..., 1] = 1
        for coin in np.moveaxis(p, -1, 0)[..., None]:
            table[..., 1:] = table[..., 1:] * (1 - coin) + table[..., :-1] * coin
        return table[..., low + 1 : high + 2].sum(-1)

    probs, unit = np.asarray(probs, LONG), np.eye(len(probs), dtype=bool)
    on, off = np.where(unit, 1, probs), np.where(unit, 0, probs)
    slope = (mass(on) - mass(off)) / mass(probs)
    both = [[mass(np.where(unit, b, a[:, None])) for b in (1, 0)] for a in (on, off)]
    curve = (both[0][0] - both[0][1] - both[1][0] + both[1][1]) / mass(probs)
    return slope, np.where(unit, 0, curve) - np.outer(slope, slope)
