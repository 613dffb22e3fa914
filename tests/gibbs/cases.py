"""Runs in float32 with default settings, for the tests of posteriors with known answers."""

import functools

import numpy as np
from scipy import special

from tests.calibration.errors import assert_mean
from tests.hosts import HOSTS


def run(host, model, *args, kernel=None, samples=2000):
    """The draws of `AutoGibbs`, or of another kernel, after 500 sweeps of warm-up."""
    mcmc = host.mcmc(kernel or host.ed.AutoGibbs(model), *args, warmup=500, samples=samples)
    return {name: host.numpy(x) for name, x in mcmc.get_samples().items()}


@functools.cache
def run_together(host_name, *parts):
    """One run of several independent models, each a function of the host, to compile only once."""
    host = HOSTS[host_name]("float32")

    def model():
        for part in parts:
            part(host)

    return run(host, model)


def moments(log_weights, x):
    """The mean and standard deviation of `x` on a grid."""
    weights = special.softmax(log_weights)
    mean = (weights * x).sum()
    return mean, np.sqrt((weights * (x - mean) ** 2).sum())


def assert_moments(chain, mean, sd, effective_size=200):
    """The chain has this mean and this standard deviation, and about this effective size."""
    standard = (np.asarray(chain, float) - mean) / sd
    error = effective_size**-0.5
    assert_mean(standard, 0, error)
    assert_mean(standard**2, 1, 3 * error)
