"""The primitives that each adapter supplies."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from exactdraw_numpyro.backend import JAX
from exactdraw_pyro.backend import TORCH

BACKENDS = {"numpyro": JAX, "pyro": TORCH}


def test_unrolled_threefry_gives_the_words_of_jax():
    key = jax.random.key(7)
    ours = np.asarray(JAX.bits(key, (5, 11), None)).view(np.uint32)
    np.testing.assert_array_equal(ours, jax.random.bits(key, (5, 11), np.uint32))


@pytest.mark.parametrize("size", [5_000, 400_000])
def test_uniform_draws_are_uniform_and_inside_the_interval(any_host, size):
    like = any_host.array(0.0)
    u = BACKENDS[any_host.name].uniform(jax.random.key(0), (size,), like)
    assert u.dtype == like.dtype
    u = any_host.numpy(u)
    assert 0 < u.min() <= u.max() < 1
    assert stats.kstest(u, "uniform").pvalue > 1e-4


def test_reverse_scan_stacks_outputs_in_input_order(host, be):
    xs = host.array([1.0, 2.0, 4.0])
    total, partial = be.scan(lambda s, x: (s + x, s + x), host.array(0.0), xs, reverse=True)
    assert total == 7
    np.testing.assert_array_equal(host.numpy(partial), [7, 6, 4])


@pytest.mark.parametrize(
    "values",
    [[3, 2], np.array([2.0, 3.0])[::-1], np.broadcast_to([3, 2], 2), pd.Series([3, 2], [7, 5])],
)
def test_arrays_are_made_from_what_users_hold(host, be, values):
    np.testing.assert_array_equal(host.numpy(be.as_float(values) / 2), [1.5, 1])


def test_scatter_skips_rows_past_the_end(host, be):
    table = be.scatter(host.array(np.zeros((3, 2))), host.array([2, 3]), host.array(np.eye(2)))
    np.testing.assert_array_equal(host.numpy(table), [[0, 0], [0, 0], [1, 0]])
