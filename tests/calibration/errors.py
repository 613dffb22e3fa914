"""Monte Carlo errors that allow for autocorrelation, and limits that allow for many comparisons."""

import numpy as np
from numpyro.diagnostics import effective_sample_size
from scipy import stats

# The chance that a right sampler fails one check. A full calibration makes a few thousand.
FALSE_ALARM = 1e-6


def limit(comparisons, false_alarm=FALSE_ALARM):
    """The largest |z| that is allowed among so many, by Bonferroni's bound."""
    return stats.norm.isf(false_alarm / (2 * comparisons))


def effective_size(chain):
    """Geyer's effective size of each column, at most its length. A constant has its length."""
    chain = np.asarray(chain, float)
    with np.errstate(all="ignore"):
        size = effective_sample_size(chain[None])
    return np.where((np.ptp(chain, axis=0) > 0) & (size > 0), size, np.inf).clip(1, len(chain))


def z_score(difference, error, size):
    """A difference over its error, on the normal scale.

    An error estimated from a chain of effective size n has about n / 5 degrees of freedom, as the
    sum of autocorrelations runs over a few autocorrelation times (Geyer 1992).
    """
    tail = stats.t.sf(np.abs(difference) / error, np.maximum(size / 5, 2))
    return np.sign(difference) * stats.norm.isf(np.maximum(tail, 1e-300))


def bounded_error(variance, size, least_size):
    """The error of the mean of values of at most 1 in size.

    A state of probability below 3 / `least_size` may well have been missed, and then it does not
    show in the variance either.
    """
    return np.sqrt(variance / size + (3 / least_size) ** 2)


def z_of_zero_mean(chain, least_size):
    """The z of each column of a chain of values in [-1, 1], whose mean should be 0."""
    size = effective_size(chain)
    return z_score(chain.mean(0), bounded_error(chain.var(0), size, least_size), size)


def z_of_same_law(first, second, least_size):
    """The z of the share of each column below three quantiles, in two chains of one law."""
    quantiles = np.quantile(np.concatenate([first, second]), [0.1, 0.5, 0.9], axis=0)
    below = [chain[:, None] <= quantiles for chain in (first, second)]
    shares = [x.mean(0) for x in below]
    size = 1 / sum(1 / effective_size(x) for x in below)
    variance = np.maximum(*(share * (1 - share) for share in shares))
    return z_score(shares[0] - shares[1], bounded_error(variance, size, least_size), size)


def assert_mean(chain, expected, most_error):
    """Each column has its expected mean, within Monte Carlo errors of at most `most_error`."""
    chain = np.asarray(chain, float)
    assert np.isfinite(chain).all()
    mean = chain.mean(0)
    size = effective_size(chain)
    error = chain.std(0) / np.sqrt(size)
    report = f"means {mean}, expected {expected}, errors {error}"
    assert np.all(error <= most_error), f"The chain mixes too slowly: {report}"
    # A constant column has no error of its own, and a rare state may have been missed.
    z = z_score(mean - expected, np.maximum(error, np.divide(most_error, 10)), size)
    assert np.abs(z).max() < limit(z.size, 1e-4), report
