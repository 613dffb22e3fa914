"""Independent answers, from SciPy's mass functions and convolution in extended precision."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import log_expit, log_softmax


def make_base(host, kind, **parameters):
    """The host's distribution, which need not validate what the truncated law is to."""
    arrays = {name: host.array(x) if is_plain(x) else x for name, x in parameters.items()}
    if host.name == "numpyro" and kind == "NegativeBinomial":
        kind += "Logits" if "logits" in arrays else "Probs"
    with host.ppl.validation_enabled(False):
        return getattr(host.dist, kind)(**arrays)


def is_plain(x):
    return isinstance(x, list | float | int | np.ndarray)


def log_tables(kind, top, **given):
    """log P(0), ..., log P(top) of each count, with the shape (m, top + 1)."""
    x = np.arange(top + 1)
    given = {name: np.asarray(value, float) for name, value in given.items()}
    with np.errstate(all="ignore"):
        if kind == "Categorical":
            logits = given["logits"] if "logits" in given else np.log(given["probs"])
            table = log_softmax(logits, axis=-1)
            return np.pad(table, [(0, 0), (0, top)], constant_values=-np.inf)[:, : top + 1]
        given = {name: value[..., None] for name, value in given.items()}
        if kind == "Poisson":
            return stats.poisson.logpmf(x, given["rate"])
        if kind == "GammaPoisson":
            given = {"total_count": given["concentration"], "logits": -np.log(given["rate"])}
        if "logits" in given:
            log_on, log_off = log_expit(given["logits"]), log_expit(-given["logits"])
        else:
            log_on, log_off = np.log(given["probs"]), np.log1p(-given["probs"])
        log_on, log_off = log_on.astype(np.longdouble), log_off.astype(np.longdouble)
        if kind == "Geometric":
            return _times(x, log_off) + log_on
        size = given["total_count"]
        if kind == "Binomial":
            ways = stats.binom.logpmf(x, size, 0.5) + size * np.log(2)
            return np.where(
                x <= size, ways + _times(x, log_on) + _times(size - x, log_off), -np.inf
            )
        ways = stats.nbinom.logpmf(x, size, 0.5) + (size + x) * np.log(2)
        return ways + _times(x, log_on) + size * log_off


def _times(count, log):
    return np.where(count == 0, 0, count * log)


def _add(first, second):
    """The log law of the sum of two counts, as far as their tables go."""
    total = np.full_like(first, -np.inf)
    for k in np.flatnonzero(second > -np.inf):
        total[k:] = np.logaddexp(total[k:], first[: len(first) - k] + second[k])
    return total


class Truth(NamedTuple):
    tables: np.ndarray
    log_normalizer: float
    marginals: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    entropy: float

    def log_prob(self, x):
        chosen = self.tables[np.arange(len(self.tables)), np.asarray(x).astype(int)]
        return chosen.sum(-1) - self.log_normalizer


def truth(tables, low, high):
    """Every member of the counts with these `log_tables`, given that their sum is in the bounds."""
    tables = tables.astype(np.longdouble)
    x = np.arange(tables.shape[1])
    nothing = np.where(x == 0, 0, -np.inf).astype(np.longdouble)
    top = int(min(high, x[-1]))
    weights = []
    for i, table in enumerate(tables):
        others = reduce(_add, np.delete(tables, i, axis=0), nothing)
        others = others[: np.flatnonzero(others > -np.inf).max(initial=0) + 1]
        fits = [np.logaddexp.reduce(others[max(low - k, 0) : max(top - k + 1, 0)]) for k in x]
        weights.append(table + fits)
    log_normalizer = np.logaddexp.reduce(weights[0])
    marginals = np.exp(weights - np.max(weights, axis=-1, keepdims=True))
    marginals /= marginals.sum(-1, keepdims=True)
    mean = marginals @ x
    variance = (marginals * (x - mean[:, None]) ** 2).sum(-1)
    entropy = log_normalizer - (marginals * np.where(marginals > 0, tables, 0)).sum()
    return Truth(tables, log_normalizer, marginals.astype(float), mean, variance, entropy)


def assert_close(host, found, expected, what=""):
    """The promised accuracy: absolute, or relative where the value exceeds 1."""
    tolerance = 1e-10 if host.dtype == "float64" else 1e-4
    found = host.numpy(found)
    assert found.shape == np.shape(expected), what
    scale = np.abs(expected).max() if what == "Hessian" else np.abs(expected)
    error = np.abs(found - expected) / np.maximum(1, scale)
    assert np.all(error <= tolerance), (what, error.max(), np.argwhere(~(error <= tolerance))[0])
