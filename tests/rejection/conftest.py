import math

import jax
import numpy as np
import pytest


@pytest.fixture
def unoptimised():
    """For a large JAX program that runs only briefly, and so is mostly compilation."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def assert_means():
    """That columns of independent values have these means, to four standard errors."""

    def check(columns, expected):
        columns = np.array(columns, dtype=float)
        errors = columns.std(axis=1) / math.sqrt(columns.shape[1])
        np.testing.assert_array_less(abs(columns.mean(axis=1) - expected), 4 * errors)

    return check


@pytest.fixture
def assert_exact(assert_means):
    """That draws have a shape's statistics and evidence, and no autocorrelation."""

    def check(host, shape, draws):
        x = host.numpy(draws.samples).astype(float)
        assert_means(shape.statistics(x), shape.expected)
        z = (x - x.mean(axis=0)) / x.std(axis=0)
        assert_means((z[1:] * z[:-1]).T, 0)
        assert abs(draws.log_evidence - shape.log_evidence) < 4 * draws.log_evidence_error < 0.05

    return check
